for _, text in ipairs(cjson.decode(ARGV[1])) do redis.call('ZADD', prefix .. 'reminders', now + ARGV[3], text) end
for _, text in ipairs(cjson.decode(ARGV[2])) do redis.call('ZREM', prefix .. 'reminders', text) end
