-- Removes sent parts, each given as an id and a sequence number, and returns how
-- many were still there. ARGV[1] is "ack", or "drop" for dead letters only.
local removed = 0
for i = 2, #ARGV, 2 do
  local id = ARGV[i]
  if redis.call('HGET', records, 'q:' .. id) == ARGV[i + 1] and (ARGV[1] == 'ack' or redis.call('ZSCORE', dead, id)) then
    removeSent(id)
    removed = removed + 1
  end
end
if removed > 0 and ARGV[1] == 'ack' then
  redis.call('HSET', records, 'acked', text(ticks(1, 0)))
end
return removed
