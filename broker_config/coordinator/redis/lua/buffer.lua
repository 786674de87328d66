return redis.call('ZRANGE', buffer_key(ARGV[1]), 0, -1)
