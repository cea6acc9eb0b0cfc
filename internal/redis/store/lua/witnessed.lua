#!lua flags=allow-oom
-- Answers 1 if witnesses show that none of their Refs was invalidated after a position.
--   KEYS  meta, the witnesses
--   ARGV  the epoch, the position
local state, stamp = redis.pcall('HMGET', KEYS[1], 'epoch', 'unwitnessed'), tonumber(ARGV[2])
if state[1] ~= ARGV[1] then return 0 end

-- A record that was appended while the log's slot moved has deleted no witness.
if (tonumber(state[2]) or 0) > stamp then return 0 end
for i = 2, #KEYS do
  local pos = tonumber(redis.pcall('HGET', KEYS[i], 'p') or '')
  if not pos or pos > stamp then return 0 end
end
return 1
