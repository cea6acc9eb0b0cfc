#!lua
-- Takes a lock. Running it again with the same token has the same result.
--
-- KEYS: the lock, "1 <token> <fence>"; the fence counter, "1 <fence>"; the token's receipt.
-- ARGV: the token, the TTL in milliseconds, the highest fence the caller knows of.
-- Returns {1, fence} if the caller has the lock, and else {0, the holder's fence or 0}.
local token, ttl, known = ARGV[1], ARGV[2], tonumber(ARGV[3])

local holder = redis.call('GET', KEYS[1])
if holder then
  local owner, fence = string.match(holder, '^1 (%S+) (%d+)$')
  if owner == token then
    redis.call('PEXPIRE', KEYS[1], ttl)
    return {1, tonumber(fence)}
  end
  if redis.call('PTTL', KEYS[1]) == -1 then
    return redis.error_reply('ERR the key of this lock has no expiry, so it would never be free')
  end
  -- A lock in a later format is held all the same.
  return {0, tonumber(fence or 0)}
end

-- The request was delayed, and its sender has since given up or unlocked.
if redis.call('EXISTS', KEYS[3]) == 1 then
  return {0, 0}
end

local last = string.match(redis.call('GET', KEYS[2]) or '1 0', '^1 (%d+)$')
if not last then
  return redis.error_reply('ERR the fence counter ' .. KEYS[2] .. ' is in an unknown format')
end

-- The counter covers a clock that went back, and the clock a counter that was lost.
local now = redis.call('TIME')
local fence = math.max(tonumber(last) + 1, known + 1, now[1] * 1000000 + now[2])
-- Lua's own conversion would round to 14 digits.
local digits = string.format('%.0f', fence)
redis.call('SET', KEYS[2], '1 ' .. digits)
redis.call('SET', KEYS[1], '1 ' .. token .. ' ' .. digits, 'PX', ttl)
return {1, fence}
