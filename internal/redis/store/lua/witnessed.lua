#!lua flags=allow-oom
-- Answers 1 if witnesses show that none of their Refs was invalidated after a position.
--   KEYS  meta, the witnesses
--   ARGV  the epoch, the position
local state, stamp = redis.pcall('HMGET', KEYS[1], 'epoch', 'head', 'last', 'unwitnessed'), tonumber(ARGV[2])
if state[1] ~= ARGV[1] then return 0 end

-- The first release appends without setting last, and deletes no witness.
if (tonumber(state[3] == state[2] and (state[4] or 0) or state[2]) or 0) > stamp then return 0 end
for i = 2, #KEYS do
  local pos = tonumber(redis.pcall('HGET', KEYS[i], 'p') or '')
  if not pos or pos > stamp then return 0 end
end
return 1
