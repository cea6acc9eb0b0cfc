#!lua flags=allow-oom
-- Raises the outbox watermark.
--   KEYS  log, meta
--   ARGV  microseconds of this server's clock
local state = redis.pcall('HMGET', KEYS[2], 'epoch', 'watermark')
local time = redis.call('TIME')
local now, old, new = time[1] * 1000000 + time[2], tonumber(state[2]) or 0, tonumber(ARGV[1])

-- A watermark in the future came from another clock, before a failover or a step.
if not state[1] or new > now or (new <= old and old <= now) then return 0 end
redis.call('HSET', KEYS[2], 'watermark', ARGV[1])
return 1
