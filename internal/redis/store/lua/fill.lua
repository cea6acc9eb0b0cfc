#!lua
-- Stores values whose leases the caller still holds. An invalidation deletes
-- the hash and the lease with it, so a load that it overtook stores nothing.
--   KEYS  entries
--   ARGV  for each: version, token, value, ms to keep it
-- Returns for each 1, 2 if the lease was awaited, or 0 if it was not the caller's.
local function forEntry(entry, version, token, value, ms)
  local field = 'l' .. version
  local lease = redis.pcall('HGET', entry, field)
  if type(lease) ~= 'string' or string.sub(lease, 1, 16) ~= token then return 0 end

  redis.call('HSET', entry, 'v' .. version, value)
  redis.call('HDEL', entry, field)
  -- The lease gave the hash a TTL, and another version's value may need a longer one.
  redis.call('PEXPIRE', entry, ms, 'GT')
  return string.sub(lease, 17, 17) == 'A' and 2 or 1
end

local replies = {}
for i, entry in ipairs(KEYS) do replies[i] = forEntry(entry, unpack(ARGV, 4 * i - 3, 4 * i)) end
return #KEYS == 1 and replies[1] or replies
