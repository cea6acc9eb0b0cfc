#!lua flags=allow-oom
-- Gives a lease back, if the caller still holds it.
--   KEYS  entry
--   ARGV  version, token, 1 to remove the value as well
-- Returns 1, 2 if the lease was awaited, or 0 if it was not the caller's.
local entry, field = KEYS[1], 'l' .. ARGV[1]

local lease = redis.pcall('HGET', entry, field)
if type(lease) ~= 'string' or string.sub(lease, 1, 16) ~= ARGV[2] then return 0 end

redis.call('HDEL', entry, field)
if ARGV[3] == '1' then redis.call('HDEL', entry, 'v' .. ARGV[1]) end
return string.sub(lease, 17, 17) == 'A' and 2 or 1
