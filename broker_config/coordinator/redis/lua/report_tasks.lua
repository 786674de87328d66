local member, number = ARGV[1], tonumber(ARGV[2])
local running, if_open = cjson.decode(ARGV[3]), cjson.decode(ARGV[4])
local ready, opened = is_ready(), {}

-- A report is stored as its number, its time and its text, with spaces between.
for lane, text in pairs(running) do
  local key = prefix .. 'tasks:' .. lane
  if number > tonumber((redis.call('HGET', key, member) or '0'):match('^%d+')) then
    if if_open[lane] and ready and not is_held(lane) then
      text = if_open[lane]
      opened[#opened + 1] = lane
    end
    redis.call('HSET', key, member, ARGV[2] .. ' ' .. time[1] .. ' ' .. text)
    redis.call('ZADD', prefix .. 'members', 'NX', now_text, member)
  end
end
return ready and opened
