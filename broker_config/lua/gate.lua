local id, token, mail, flights, if_open = unpack(ARGV)
if not is_ready() then return {'rebuilding', 0} end
local run = redis.call('HMGET', run_key(id), 'token', 'mail', 'lane')
if run[1] ~= token then return {'not_owner', 0} end
local posted = tonumber(run[2] or 0)
local verdict = posted > tonumber(mail) and 'mail' or is_held(run[3]) and 'held' or 'open'
redis.call('HSET', run_key(id), 'flights', verdict == 'open' and if_open or flights)
return {verdict, verdict == 'open' and tonumber(mail) or posted}
