local sizes = {}
for _, set in ipairs(redis.call('SMEMBERS', prefix .. 'counted')) do
  local size = redis.call('ZCARD', prefix .. set)
  if size > 0 then sizes[#sizes + 1] = {set, size} end
  local queue = size > 0 and set:match('^queue:(.*)')
  local urgent = queue and redis.call('ZCOUNT', prefix .. set, '-inf', '(0') or 0
  if urgent > 0 then sizes[#sizes + 1] = {'urgent:' .. queue, urgent} end
end
return sizes
