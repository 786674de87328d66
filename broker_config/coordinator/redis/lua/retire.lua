if redis.call('EXISTS', prefix .. 'owner:' .. ARGV[1]) == 0 then
  redis.call('ZREM', prefix .. 'members', ARGV[1])
  redis.call('HDEL', prefix .. 'info', ARGV[1])
end
