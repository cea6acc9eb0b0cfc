#!lua flags=allow-oom
-- Reads where the log stands. It is not flagged no-writes, so a primary that has
-- become a replica refuses it.
--   KEYS  log, meta
--   ARGV  only from a process with caches: '=' and the fingerprint of its id secret,
--         then pairs of a new cache's name and the number of parts in its ids
-- Returns {seconds, microseconds, the fields that it reads, the names of
-- the caches whose ids had another number of parts}.
local meta = KEYS[2]
local state = redis.pcall('HMGET', meta, 'epoch', 'head', 'watermark', 'secret', 'watermarks', 'servers', 'cuts', 'unwitnessed')
if state.err and not string.find(state.err, 'WRONGTYPE') then return state end

local changed = {}
if ARGV[1] and state[1] then
  if state[4] ~= ARGV[1] then redis.call('HSET', meta, 'secret', ARGV[1]) end
  state[4] = ARGV[1]
  for i = 2, #ARGV, 2 do
    local parts = redis.call('HGET', meta, 'k:' .. ARGV[i])
    if parts and parts ~= ARGV[i + 1] then changed[#changed + 1] = ARGV[i] end
    if parts or redis.call('HLEN', meta) < 2048 then redis.call('HSET', meta, 'k:' .. ARGV[i], ARGV[i + 1]) end
  end
end

-- Counts as a use, which keeps an LRU policy from evicting a quiet log.
redis.pcall('XLEN', KEYS[1])

local reply = redis.call('TIME')
for i = 1, 8 do reply[2 + i] = state[i] or '' end
reply[11] = table.concat(changed, ' ')
return reply
