-- With Sentinel, runs on every new connection before the stamp. Returns the seconds since this master was first used.
local root, reign = KEYS[1], ARGV[1]
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local known = redis.call('HMGET', root, 'reign', 'reign_began')
if known[1] == reign then return tostring(now - known[2]) end
-- The same process may have been a replica in between, so its own stamp proves nothing.
if known[1] then redis.call('HDEL', root, 'server') end
redis.call('HSET', root, 'reign', reign, 'reign_began', string.format('%.6f', now))
return '0'
