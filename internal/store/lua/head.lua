#!lua flags=allow-oom
-- Reads where the log stands. It writes nothing, but is not flagged no-writes,
-- so that a primary which has become a replica refuses it.
--   KEYS  log, meta
-- Returns {seconds, microseconds, epoch, head, primaries, watermark}.
local state = redis.pcall('HMGET', KEYS[2], 'epoch', 'head', 'primaries', 'watermark')
if state.err and not string.find(state.err, 'WRONGTYPE') then return state end

-- Counts as a use, which keeps an LRU policy from evicting a quiet log.
redis.pcall('XLEN', KEYS[1])

local time = redis.call('TIME')
return {time[1], time[2], state[1] or '', state[2] or '', state[3] or '', state[4] or ''}
