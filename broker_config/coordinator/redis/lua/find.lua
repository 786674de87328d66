local view, key, limit = unpack(ARGV)
local highest = view == 'timer' and now_text or '+inf'
return encoded_rows(redis.call('ZRANGEBYSCORE', prefix .. view .. ':' .. key, '-inf', highest, 'LIMIT', 0, limit))
