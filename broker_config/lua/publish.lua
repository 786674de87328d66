local expected, name, number, fact, held = unpack(ARGV)
if expected ~= generation then return 0 end
if tonumber(number) > tonumber(redis.call('HGET', prefix .. 'numbers', name) or -1) then
  redis.call('HSET', prefix .. 'numbers', name, number)
  redis.call('HSET', prefix .. 'facts', name, fact)
  if held ~= 'null' then
    redis.call('DEL', prefix .. 'held')
    for _, lane in ipairs(cjson.decode(held)) do redis.call('SADD', prefix .. 'held', lane) end
  end
end
return 1
