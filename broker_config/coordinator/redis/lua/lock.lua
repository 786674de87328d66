local key, holder = prefix .. 'lock:' .. ARGV[1], ARGV[2]
if (redis.call('GET', key) or holder) ~= holder then return 0 end
redis.call('SET', key, holder, 'PX', ARGV[3])
return 1
