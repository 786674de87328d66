local seen, members = redis.call('ZRANGE', prefix .. 'members', '-inf', ARGV[1], 'BYSCORE', 'WITHSCORES'), {}
for i = 1, #seen, 2 do
  members[#members + 1] = {seen[i], seen[i + 1], redis.call('HGET', prefix .. 'info', seen[i]) or ''}
end
return members
