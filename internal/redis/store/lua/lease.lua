#!lua
-- Looks at entries again and, if one has nothing new, tries to take its lease.
--   KEYS  entries
--   ARGV  for each: version, token, lease ms, first 32 bytes of the value the caller rejected
-- Returns for each the value, or 1 (granted), 3 (a writer has it) or 2 + 4n (a loader
-- has it, whose token starts with n). Of several entries, one that exists gives -1 and is
-- not read: its value may be large, or a proxy may have run the script on a shard that the
-- entry's deletes do not reach.
-- A lease is a 16-character token, a letter, and the millisecond at which it ends.
-- The letter is L for a loader, A for a loader that is awaited, or W for a writer.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function forEntry(entry, version, token, ms, rejected)
  local field, fields = 'l' .. version, redis.pcall('HLEN', entry)
  if type(fields) == 'table' then
    if not string.find(fields.err, 'WRONGTYPE') then return fields end
    redis.call('DEL', entry)
    fields = 0
  end
  if fields > 0 and #KEYS > 1 then return -1 end
  local value, lease
  if fields > 0 then value, lease = unpack(redis.call('HMGET', entry, 'v' .. version, field)) end
  if value and string.sub(value, 1, 32) ~= rejected then return value end

  if lease and string.sub(lease, 1, 16) ~= token and (tonumber(string.sub(lease, 18)) or 0) > now then
    local letter = string.sub(lease, 17, 17)
    if letter == 'W' then return 3 end
    if letter == 'L' then redis.call('HSET', entry, field, string.sub(lease, 1, 16) .. 'A' .. string.sub(lease, 18)) end
    return 2 + 4 * (tonumber(string.sub(lease, 1, 7), 16) or 0)
  end

  -- A key that stays hot would otherwise keep the values of every past version of its cache.
  if fields > 8 and not value then redis.call('DEL', entry) end
  redis.call('HSET', entry, field, string.format('%sL%.0f', token, now + ms))
  if fields == 0 or redis.call('PTTL', entry) < tonumber(ms) then redis.call('PEXPIRE', entry, ms) end
  return 1
end

local replies = {}
for i, entry in ipairs(KEYS) do replies[i] = forEntry(entry, unpack(ARGV, 4 * i - 3, 4 * i)) end
return #KEYS == 1 and replies[1] or replies
