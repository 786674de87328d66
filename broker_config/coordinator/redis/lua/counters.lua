return redis.call('HGETALL', prefix .. 'counters')
