#!lua flags=allow-oom
-- Raises a source's watermark. That of the outbox with no name has a field of its
-- own. The others share one, as "name=microseconds" pairs.
--   KEYS  log, meta
--   ARGV  microseconds of this server's clock, the source's name or ''
local name, day = ARGV[2], 86400e6
local state = redis.pcall('HMGET', KEYS[2], 'epoch', 'watermark', 'watermarks')
local time = redis.call('TIME')
local now, old, new = time[1] * 1000000 + time[2], 0, tonumber(ARGV[1])

local kept = {name .. '=' .. ARGV[1]}
if name == '' then old = tonumber(state[2]) or 0 end
for other, micros in string.gmatch(state[3] or '', '(%S+)=(%d+)') do
  if other == name then
    old = tonumber(micros)
  elseif tonumber(micros) > now - day then
    kept[#kept + 1] = other .. '=' .. micros
  end
end

-- A watermark in the future came from another clock, before a failover or a step.
if not state[1] or new > now or (new <= old and old <= now) then return 0 end
if name == '' then
  redis.call('HSET', KEYS[2], 'watermark', ARGV[1])
else
  redis.call('HSET', KEYS[2], 'watermarks', table.concat(kept, ' '))
end
return 1
