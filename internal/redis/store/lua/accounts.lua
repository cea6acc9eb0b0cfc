#!lua
-- Stores one process's accounts, and forgets those of processes that are long silent.
--   KEYS  the hash of accounts: a field for each process, and 'heard', which says when each wrote
--   ARGV  the process, its accounts, how long they are kept in ms, the most processes
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local ok, heard = pcall(cjson.decode, redis.call('HGET', KEYS[1], 'heard') or '{}')
if not ok or type(heard) ~= 'table' then
  redis.call('DEL', KEYS[1])
  heard = {}
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
heard[ARGV[1]] = nil

local others, oldest = 0, nil
local function forget(process)
  redis.call('HDEL', KEYS[1], process)
  heard[process] = nil
end
for process, at in pairs(heard) do
  if now - at > tonumber(ARGV[3]) then
    forget(process)
  else
    others = others + 1
    if not oldest or at < heard[oldest] then oldest = process end
  end
end
if others >= tonumber(ARGV[4]) then forget(oldest) end

heard[ARGV[1]] = now
redis.call('HSET', KEYS[1], 'heard', cjson.encode(heard))
return redis.call('PEXPIRE', KEYS[1], ARGV[3])
