#!lua flags=allow-oom
-- Extends a loader's lease if it still holds it.
--   KEYS  entry
--   ARGV  version, token, lease ms
local entry, field, token, ms = KEYS[1], 'l' .. ARGV[1], ARGV[2], tonumber(ARGV[3])

local lease = redis.pcall('HGET', entry, field)
if type(lease) ~= 'string' or string.sub(lease, 1, 16) ~= token then return 0 end

local time = redis.call('TIME')
redis.call('HSET', entry, field, string.format('%s%.0f', string.sub(lease, 1, 17), time[1] * 1000 + time[2] / 1000 + ms))
if redis.call('PTTL', entry) < ms then redis.call('PEXPIRE', entry, ARGV[3]) end
return 1
