#!lua
-- Makes witnesses. Each says that its Ref has not been invalidated after a position.
-- The caller has seen the log up to some point, and the rest is searched here.
--   KEYS  log, meta, the witnesses
--   ARGV  the epoch, that point, the length of a witness's key before its Ref,
--         then for each witness its position and the ms to keep it
-- Returns 0 if the caller is too far behind.
local state = redis.pcall('HMGET', KEYS[2], 'epoch', 'head')
if state[1] ~= ARGV[1] then return 1 end

local at, unseen, size = ARGV[2], {}, 0
while at ~= state[2] do
  local found = redis.pcall('XRANGE', KEYS[1], at .. '-1', '+', 'COUNT', math.min(#unseen + 1, 32))
  if #found == 0 then return 0 end
  for _, record in ipairs(found) do
    local refs = record[2][10] or ''
    size = size + 100 + #refs
    if record[2][6] ~= at or size > 128 * 1024 then return 0 end
    at, unseen[#unseen + 1] = string.match(record[1], '%d+'), refs
  end
end
unseen = table.concat(unseen)

for i = 3, #KEYS do
  local key, pos, ms = KEYS[i], ARGV[2 * i - 2], ARGV[2 * i - 1]
  local ref = string.sub(key, ARGV[3] + 1)
  if #ref < 128 then ref = string.char(#ref) .. ref end -- as a record holds it
  if not string.find(unseen, ref, 1, true) then
    local old = tonumber(redis.call('HGET', key, 'p'))
    if not old or old > tonumber(pos) then redis.call('HSET', key, 'p', pos) end
    if old then redis.call('PEXPIRE', key, ms, 'GT') else redis.call('PEXPIRE', key, ms) end
  end
end
return 1
