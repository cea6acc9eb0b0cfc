-- Adds a record to the log, and deletes the witnesses of its Refs.
--   KEYS  log, meta, the witnesses
--   ARGV  Refs, fingerprint of the id secret, the position that the caller has applied,
--         '0' if the witnesses are left out, then each Clear among the Refs
-- Returns {epoch, position, position before it, the records that the caller lacks or ''},
-- or nil if there is no log.
local log, meta = KEYS[1], KEYS[2]
local segmentBytes, segments, recordOverhead, maxFields, chunkBytes = 512 * 1024, 8, 48, 4096, 4096

local state = redis.pcall('HMGET', meta, 'epoch', 'head', 'bytes', 'cuts', chunks[1])
local epoch, prev = state[1], state[2]
if not epoch or not tonumber(prev) then return nil end
if #KEYS > 2 then redis.call('DEL', unpack(KEYS, 3)) end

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

if ARGV[4] == '0' then redis.call('HSET', meta, 'unwitnessed', pos) end

-- The packed records must have no gap, so one that is too large for them drops them all.
local small, recent = #ARGV[1] < chunkBytes, state[5] or ''
if recent ~= '' and not small then
  redis.call('HDEL', meta, unpack(chunks))
  recent = ''
elseif #recent > chunkBytes then
  local older = redis.call('HMGET', meta, chunks[2], chunks[3])
  redis.call('HSET', meta, chunks[2], recent, chunks[3], older[1] or '', chunks[4], older[2] or '')
  recent = ''
end
if small then recent = recent .. struct.pack(packing, pos, prev, #ARGV[2], ARGV[2], #ARGV[1], ARGV[1]) end
redis.call('HSET', meta, 'head', pos, 'bytes', bytes, 's:' .. ARGV[2], pos, chunks[1], recent)

for i = 5, #ARGV do redis.call('HSET', meta, ARGV[i], pos) end
if #ARGV > 4 and redis.call('HLEN', meta) > maxFields then
  redis.call('DEL', meta) -- too many cache names to remember: start a new epoch
  return {epoch, pos, prev, ''}
end
return {epoch, pos, prev, ARGV[3] ~= prev and recentAfter(log, meta, ARGV[3], recent) or ''}
