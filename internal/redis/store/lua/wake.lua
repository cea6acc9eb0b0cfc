#!lua
-- Tells the processes that wait for a lease that its holder has finished.
--   KEYS  the stream of wakes
--   ARGV  the holder
redis.call('XADD', KEYS[1], 'MAXLEN', '~', 500, '*', 'h', ARGV[1])
return redis.call('PEXPIRE', KEYS[1], 10000)
