local sizes = {}
for _, set in ipairs(redis.call('SMEMBERS', prefix .. 'counted')) do
  local size = redis.call('ZCARD', prefix .. set)
  if size > 0 then sizes[#sizes + 1] = {set, size} end
end
return sizes
