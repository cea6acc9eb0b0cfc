#!lua flags=allow-oom
-- Records which servers the epoch's entries are on, unless another process has.
--   KEYS  log, meta
--   ARGV  the epoch, the record to replace, the new one
local state = redis.pcall('HMGET', KEYS[2], 'epoch', 'servers')
if state[1] ~= ARGV[1] or (state[2] or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[2], 'servers', ARGV[3])
return 1
