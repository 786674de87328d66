-- A flush also deletes the server's id. It is put back here, or stamp.lua would drop the rebuilt state.
if ARGV[1] ~= '' then redis.call('HSETNX', root, 'server', ARGV[1]) end
return {now_text, generation, redis.call('HGETALL', prefix .. 'facts')}
