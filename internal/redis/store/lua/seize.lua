#!lua
-- Takes an entry's lease for a writer, from whoever holds it.
--   KEYS  entry
--   ARGV  version, token, lease ms
local entry, ms = KEYS[1], tonumber(ARGV[3])

local time = redis.call('TIME')
redis.call('HSET', entry, 'l' .. ARGV[1], string.format('%sW%.0f', ARGV[2], time[1] * 1000 + time[2] / 1000 + ms))
if redis.call('PTTL', entry) < ms then redis.call('PEXPIRE', entry, ARGV[3]) end
return 1
