#!lua flags=allow-oom
-- Deletes an entry after a writer's commit, as an invalidation does, but spares
-- the writer's own lease. From here on readers wait for that lease's value.
--   KEYS  entry
--   ARGV  version, token, lease ms
local entry, field, token = KEYS[1], 'l' .. ARGV[1], ARGV[2]

local lease = redis.pcall('HGET', entry, field)
redis.call('DEL', entry)
if type(lease) ~= 'string' or string.sub(lease, 1, 16) ~= token then return 0 end

local time = redis.call('TIME')
redis.call('HSET', entry, field, string.format('%sL%.0f', token, time[1] * 1000 + time[2] / 1000 + ARGV[3]))
redis.call('PEXPIRE', entry, ARGV[3])
return 1
