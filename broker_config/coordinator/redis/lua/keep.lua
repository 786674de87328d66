for i = 2, #ARGV, 2 do redis.call('SET', prefix .. 'kept:' .. ARGV[i], ARGV[i + 1], 'PX', ARGV[1]) end
