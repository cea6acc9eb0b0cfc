-- The metadata repeats the latest small records, packed, since sending a string
-- costs far less than walking the stream. A packed record is its position, the one
-- before it, and its secret and Refs with their lengths.
local packing, chunks = '>ddBc0I4c0', {'recent', 'recent1', 'recent2', 'recent3'}

-- recentAfter returns packed records that reach from after to the head, or nil.
local function recentAfter(log, meta, after, newest)
  local packed = newest
  for i = 2, #chunks + 1 do
    if not packed or packed == '' then return nil end
    local _, prev = struct.unpack('>dd', packed)
    if prev <= tonumber(after) then break end
    local older = chunks[i] and redis.call('HGET', meta, chunks[i])
    packed = older and older ~= '' and older .. packed
  end
  if not packed then return nil end
  -- The stream has the last word on what is missing.
  local first = redis.pcall('XRANGE', log, after .. '-1', '+', 'COUNT', 1)[1]
  return first and first[2][6] == after and packed or nil
end

