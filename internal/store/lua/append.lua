#!lua flags=allow-oom
-- Adds a record to the log.
--   KEYS  log, meta
--   ARGV  Refs, fingerprint of the id secret, then each Clear among the Refs
-- Returns {epoch, position, position before it}, or nil if there is no log.
local log, meta = KEYS[1], KEYS[2]
local segmentBytes, segments, recordOverhead, maxFields = 512 * 1024, 8, 48, 4096

local state = redis.pcall('HMGET', meta, 'epoch', 'head', 'bytes', 'cuts')
local epoch, prev = state[1], state[2]
if not epoch or not tonumber(prev) then return nil end

-- A position is the server's time, so one that a failover lost is not used again.
local time = redis.call('TIME')
local pos = string.format('%.0f', math.max(time[1] * 1000000 + time[2], prev + 1))
local added = redis.pcall('XADD', log, pos .. '-0', 'v', '1', 'e', epoch, 'p', prev, 's', ARGV[2], 'r', ARGV[1])
if type(added) == 'table' then
  if not (string.find(added.err, 'WRONGTYPE') or string.find(added.err, 'equal or smaller')) then return added end
  redis.call('DEL', meta) -- something else wrote the log: start a new epoch
  return nil
end

-- The log is trimmed by size. cuts lists the positions at which a segment ended.
local bytes = (tonumber(state[3]) or 0) + #ARGV[1] + recordOverhead
if bytes >= segmentBytes then
  local cuts = {}
  for cut in string.gmatch((state[4] or '') .. ' ' .. pos, '%d+') do cuts[#cuts + 1] = cut end
  if #cuts > segments then redis.call('XTRIM', log, 'MINID', table.remove(cuts, 1)) end
  redis.call('HSET', meta, 'cuts', table.concat(cuts, ' '))
  bytes = 0
end
redis.call('HSET', meta, 'head', pos, 'bytes', bytes, 's:' .. ARGV[2], pos)

for i = 3, #ARGV do redis.call('HSET', meta, ARGV[i], pos) end
if #ARGV > 2 and redis.call('HLEN', meta) > maxFields then
  redis.call('DEL', meta) -- too many cache names to remember: start a new epoch
end
return {epoch, pos, prev}
