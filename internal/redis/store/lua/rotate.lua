#!lua flags=allow-oom
-- Starts a new epoch, unless another process already has.
--   KEYS  log, meta
--   ARGV  the epoch to end ('' if there is none), the new one, the servers
local log, meta = KEYS[1], KEYS[2]

local state = redis.pcall('HMGET', meta, 'epoch', 'head')
if (state[1] or '') ~= ARGV[1] then return 0 end

local time = redis.call('TIME')
local pos = string.format('%.0f', time[1] * 1000000 + time[2])
redis.call('DEL', log, meta)
-- The first record holds no Refs. It wakes the followers of the old epoch.
redis.call('XADD', log, pos .. '-0', 'v', '1', 'e', ARGV[2], 'p', '0', 's', '', 'r', '\0')
redis.call('HSET', meta, 'format', '1', 'epoch', ARGV[2], 'head', pos, 'servers', ARGV[3])
return 1
