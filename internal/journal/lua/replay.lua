-- Makes the dead letters with the ids in ARGV due, and returns how many there were.
-- They keep their sequence numbers, since an attempt that failed may have committed.
local replayed = 0
for _, id in ipairs(ARGV) do
  if redis.call('ZREM', dead, id) == 1 then
    forgetFailures(id)
    redis.call('ZADD', ages, text(ticks(1, 0)), id)
    redis.call('ZADD', due, text(now), id)
    replayed = replayed + 1
  end
end
return replayed
