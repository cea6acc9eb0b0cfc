#!lua flags=allow-oom
-- Frees a lock for its owner, and leaves a receipt for the token. The receipt
-- gives a repeat of this script the same result, and turns away an acquire that
-- is still on its way.
--
-- KEYS: the lock, the token's receipt. ARGV: the token, the receipt's TTL in milliseconds.
-- Returns 1, or 0 if the token did not hold the lock.
local receipt = redis.call('GET', KEYS[2]) or '1 unheld'
if string.match(redis.call('GET', KEYS[1]) or '', '^1 (%S+) ') == ARGV[1] then
  redis.call('DEL', KEYS[1])
  receipt = '1 freed'
end
redis.call('SET', KEYS[2], receipt, 'PX', ARGV[2])
return receipt == '1 freed' and 1 or 0
