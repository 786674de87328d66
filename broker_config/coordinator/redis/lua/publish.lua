local expected, name, number, text, rules = unpack(ARGV)
if expected ~= generation then return 0 end
if tonumber(number) > tonumber(redis.call('HGET', prefix .. 'numbers', name) or -1) then
  redis.call('HSET', prefix .. 'numbers', name, number)
  redis.call('HSET', prefix .. 'facts', name, text)
  if rules ~= 'null' then
    local held, most_running, intervals = unpack(cjson.decode(rules))
    redis.call('DEL', prefix .. 'held', prefix .. 'most_running', prefix .. 'intervals')
    for _, lane in ipairs(held) do redis.call('SADD', prefix .. 'held', lane) end
    for lane, most in pairs(most_running) do redis.call('HSET', prefix .. 'most_running', lane, most) end
    for lane, interval in pairs(intervals) do redis.call('HSET', prefix .. 'intervals', lane, interval) end
  end
end
return 1
