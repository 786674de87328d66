-- The verdicts are the values of `Verdict`. They must agree with `judgement` in statements.sql.
local id, token, messages_read, steps_in_flight, if_open, exempt, number, text, stored = unpack(ARGV)
if not is_ready() then return {'rebuilding', 0} end
local run = redis.call('HMGET', run_key(id), 'token', 'mail', 'lane')
if run[1] ~= token then return {'not_owner', 0} end
local posted = tonumber(run[2] or 0)
if number then
  redis.call('ZADD', buffer_key(id), number, text)
  if stored ~= '0' then redis.call('ZREMRANGEBYSCORE', buffer_key(id), 0, stored) end
end

local function refusal(lane)
  if is_held(lane) then return 'held' end
  local most = most_running(lane)
  if most and (redis.call('ZRANK', running_key(lane), id) or 0) >= most then return 'crowded' end
  if exempt == '' and redis.call('HEXISTS', prefix .. 'intervals', lane) == 1 then return 'paced' end
end

local verdict = posted > tonumber(messages_read) and 'mail' or exempt ~= 'all' and refusal(run[3]) or 'open'
redis.call('HSET', run_key(id), 'flights', verdict == 'open' and if_open or steps_in_flight)
return {verdict, verdict == 'open' and tonumber(messages_read) or posted}
