local member, info = unpack(ARGV)
redis.call('ZADD', prefix .. 'members', now_text, member)
redis.call('HSET', prefix .. 'info', member, info)
local owned = {}
for _, id in ipairs(redis.call('ZRANGE', prefix .. 'owner:' .. member, 0, -1)) do
  owned[id] = redis.call('HGET', run_key(id), 'token')
end
return cjson.encode(owned)
