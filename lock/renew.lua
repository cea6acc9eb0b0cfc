#!lua flags=allow-oom
-- Extends a lock for its owner.
--
-- KEYS: the lock. ARGV: the token, the TTL in milliseconds.
-- Returns 1, or 0 if the token does not hold the lock.
if string.match(redis.call('GET', KEYS[1]) or '', '^1 (%S+) ') == ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0
