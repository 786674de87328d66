local key, keep_lost = prefix .. 'tasks:' .. ARGV[1], tonumber(ARGV[2])
local rows, reports = redis.call('HGETALL', key), {}
for i = 1, #rows, 2 do
  local member, at, text = rows[i], rows[i + 1]:match('^%d+ (%d+) (.*)')
  local lost = not redis.call('ZSCORE', prefix .. 'members', member)
  if lost and (text == '' or now - at >= keep_lost) then
    redis.call('HDEL', key, member)
  elseif text ~= '' then
    reports[#reports + 1] = {member, text, lost and 1 or 0}
  end
end
return is_ready() and reports
