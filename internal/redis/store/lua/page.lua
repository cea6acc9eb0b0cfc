-- Reads the records after a position, up to a size.
--   KEYS  log, meta
--   ARGV  the position, the size in bytes
-- Returns {epoch, head, packed records or '', records as XRANGE gives them}.
local log, meta, after = KEYS[1], KEYS[2], ARGV[1]

local state = redis.pcall('HMGET', meta, 'epoch', 'head', chunks[1])
local epoch, head = state[1] or '', state[2] or ''
local packed = head ~= after and recentAfter(log, meta, after, state[3])
if packed or head == after then return {epoch, head, packed or '', {}} end

local records, room, count, from = {}, tonumber(ARGV[2]), 1, after .. '-1'
while true do
  local found = redis.pcall('XRANGE', log, from, '+', 'COUNT', count)
  if found.err and not string.find(found.err, 'WRONGTYPE') then return found end
  for _, record in ipairs(found) do
    room = room - 100 - #(record[2][10] or '')
    if room < 0 and #records > 0 then break end
    records[#records + 1], from = record, '(' .. record[1]
  end
  if room < 0 or #found < count then return {epoch, head, '', records} end
  count = math.max(1, math.min(2 * count, 128, math.floor(room / ((ARGV[2] - room) / #records))))
end
