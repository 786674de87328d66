local before, limit = ARGV[1], tonumber(ARGV[2])
local ids, created = {}, {}
for i = 3, #ARGV do
  local found = redis.call('ZREVRANGEBYSCORE', prefix .. 'state:' .. ARGV[i], before, '-inf', 'WITHSCORES', 'LIMIT', 0, limit)
  for j = 1, #found, 2 do
    ids[#ids + 1] = found[j]
    created[found[j]] = tonumber(found[j + 1])
  end
end
table.sort(ids, function(a, b)
  if created[a] == created[b] then return sorts_before(b, a) end
  return created[a] > created[b]
end)
for i = #ids, limit + 1, -1 do ids[i] = nil end
return encoded_rows(ids)
