-- After a flush the stamp is gone too. Without it, the next new connection would drop the rebuilt state.
if ARGV[1] ~= '' then redis.call('HSETNX', root, 'server', ARGV[1]) end
return {now_text, generation, redis.call('HGETALL', prefix .. 'facts')}
