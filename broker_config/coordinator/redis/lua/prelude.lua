-- Joined to the front of every script. KEYS[1] is the deployment's root hash; all other keys
-- carry the current generation, so starting a new one drops all state in one step.
local root = KEYS[1]
local time = redis.call('TIME')
local now_text = time[1] .. '.' .. string.format('%06d', time[2])
local now = tonumber(now_text)

local generation = redis.call('HGET', root, 'generation')
if not generation then
  generation = time[1] .. string.format('%06d', time[2])
  redis.call('HSET', root, 'generation', generation)
end
local prefix = root .. ':' .. generation .. ':'

local function is_ready()
  return redis.call('HEXISTS', prefix .. 'facts', 'ready') == 1
end

local function is_held(lane)
  local held = redis.call('SMISMEMBER', prefix .. 'held', lane, '*', '-' .. lane)
  return held[1] == 1 or held[2] > held[3]
end

local function most_running(lane)
  return tonumber(redis.call('HGET', prefix .. 'most_running', lane))
end

local function running_key(lane)
  return prefix .. 'state:' .. lane .. '/running'
end

-- In the order of a sorted set. Lua's own < follows the server's locale.
local function sorts_before(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then return a:byte(i) < b:byte(i) end
  end
  return #a < #b
end

local function run_key(id)
  return prefix .. 'run:' .. id
end

local function buffer_key(id)
  return prefix .. 'buffer:' .. id
end

local function read_entry(id)
  local flat = redis.call('HGETALL', run_key(id))
  if #flat == 0 then return nil end
  local entry = {}
  for i = 1, #flat, 2 do entry[flat[i]] = flat[i + 1] end
  return entry
end

local function encoded_entries(ids)
  local found = {}
  for i, id in ipairs(ids) do found[i] = cjson.encode(read_entry(id) or cjson.null) end
  return '[' .. table.concat(found, ',') .. ']'
end

-- The sorted sets that list an entry, with its score in each. Absent fields are at their default.
local function indexes(entry)
  local sets = {['state:' .. entry.lane .. '/' .. entry.state] = entry.created}
  if entry.rank then sets['queue:' .. entry.lane .. '/' .. (entry.queue or '')] = entry.rank end
  if entry.owner then sets['owner:' .. entry.owner] = entry.created end
  if entry.wake_at then sets['timer:'] = entry.wake_at end
  if entry.lease_at then sets['lease:' .. entry.lane] = entry.lease_at end
  if entry.lost then sets['lost:' .. entry.lane] = entry.created end
  if string.find(entry.awaits or '', '"signal:', 1, true) then sets['signal:' .. entry.lane] = entry.created end
  return sets
end

local function erase(entry)
  for set in pairs(indexes(entry)) do redis.call('ZREM', prefix .. set, entry.id) end
  redis.call('DEL', run_key(entry.id))
end

local function write(entry)
  local flat = {}
  for name, value in pairs(entry) do
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', run_key(entry.id), unpack(flat))
  for set, score in pairs(indexes(entry)) do redis.call('ZADD', prefix .. set, score, entry.id) end
  redis.call('SADD', prefix .. 'counted', 'state:' .. entry.lane .. '/' .. entry.state)
  if entry.rank then redis.call('SADD', prefix .. 'counted', 'queue:' .. entry.lane .. '/' .. (entry.queue or '')) end
  if entry.owner then redis.call('ZADD', prefix .. 'members', 'NX', now_text, entry.owner) end
end

