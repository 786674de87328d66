for i = 1, #ARGV, 2 do redis.call('HINCRBYFLOAT', prefix .. 'counters', ARGV[i], ARGV[i + 1]) end
