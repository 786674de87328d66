-- With Sentinel, this runs on every new connection, before stamp.lua. It returns the seconds since this master was first used.
-- The field `reign` identifies the master, by the epoch of its election and the id of its process.
local root, master = KEYS[1], ARGV[1]
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local known = redis.call('HMGET', root, 'reign', 'reign_began')
if known[1] == master then return tostring(now - known[2]) end
-- This server may have been a replica in between, and lost writes. Dropping its id makes stamp.lua start a new generation.
if known[1] then redis.call('HDEL', root, 'server') end
redis.call('HSET', root, 'reign', master, 'reign_began', string.format('%.6f', now))
return '0'
