-- Leases a batch; see Want. Returns an observation, the end of the lease, whether the
-- batch is a retry, the time until there may be one, the sizes of due and dead, and
-- then five fields for each record.
local kind, most, bytes, lease = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), text(now + ARGV[4])
local fresh, age, upTo = ARGV[5] == '1', tonumber(ARGV[6]), tonumber(ARGV[7])
local retries, floor = ARGV[8] == '1', tonumber(ARGV[9])

local refusal = wrongKind(kind)
if refusal then
  return refusal
end

local lost = repair()
local unacked, deadLetters = text(redis.call('ZCARD', due)), text(redis.call('ZCARD', dead))

local ids, wait = {}, age
local nextDue = retries and lowest(due)
local retry = nextDue and nextDue <= now
local oldest = fresh and lowest(ready)
if retry then
  ids = redis.call('ZRANGE', due, '-inf', text(now), 'BYSCORE', 'LIMIT', 0, most)
elseif oldest then
  -- A tick is far ahead only if the clock was set back, and must not be waited for.
  if math.abs(now - oldest) >= age or oldest <= upTo or redis.call('ZCARD', ready) >= most then
    ids = redis.call('ZRANGE', ready, 0, most - 1)
  end
  wait = math.min(wait, oldest + age - now)
end
if #ids == 0 then
  return observed(lost, {'0', '0', text(nextDue and math.min(wait, nextDue - now) or wait), unacked, deadLetters})
end

local reply, seq, taken = {lease, retry and '1' or '0', '0', unacked, deadLetters}, ticks(#ids, floor), 0
for _, id in ipairs(ids) do
  local waiting, waitingAmount, body, amount, sent, largest = unpack(redis.call('HMGET', records,
    'b:' .. id, 'a:' .. id, 'B:' .. id, 'A:' .. id, 'q:' .. id, 'l:' .. id))
  most = math.min(most, tonumber(largest) or most)
  if taken >= most or bytes <= 0 then
    break
  end
  -- A sent amount may have been committed, so it goes again as it is. A sent value
  -- gives way to a newer one.
  if waiting and (not sent or kind == 'values') then
    body, amount, sent, seq = waiting, waitingAmount or '0', text(seq), seq + 1
    redis.call('HSET', records, 'B:' .. id, body, 'A:' .. id, amount, 'q:' .. id, sent)
    redis.call('HDEL', records, 'b:' .. id, 'a:' .. id, 't:' .. id)
    if retry then
      forgetFailures(id)
    end
  end
  redis.call('ZREM', ready, id)
  if sent then
    redis.call('ZADD', due, lease, id)
    for _, field in ipairs({id, body, amount, sent, text(redis.call('HINCRBY', records, 'n:' .. id, 1))}) do
      reply[#reply + 1] = field
    end
    taken, bytes = taken + 1, bytes - #body
  else
    removeSent(id) -- the sets list a record that the hash lacks, which only an eviction explains
    lost = lost + 1
  end
end
return observed(lost, reply)
