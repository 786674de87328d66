-- Runs on every new connection, before anything else. A server that restarted or took over from another
-- may hold older data that looks valid, so its state is dropped and rebuilt from the store.
local root, server = KEYS[1], ARGV[1]
local known = redis.call('HMGET', root, 'server', 'generation')
if known[1] ~= server then
  if known[2] then redis.call('SADD', root .. ':over', known[2]) end
  redis.call('HDEL', root, 'generation')
  redis.call('HSET', root, 'server', server)
end
