local texts = {}
for i, key in ipairs(ARGV) do texts[i] = redis.call('GET', prefix .. 'kept:' .. key) end
return texts
