-- This is put in front of every script but stamp.lua and master_age.lua. KEYS[1] is the deployment's root hash.
-- All other keys contain the current generation, so starting a new generation drops all state at once.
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

-- The hash `facts` holds the published texts.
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

-- Compares bytes, as a sorted set does. Lua's own < follows the server's locale.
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

local function read_row(id)
  local flat = redis.call('HGETALL', run_key(id))
  if #flat == 0 then return nil end
  local row = {}
  for i = 1, #flat, 2 do row[flat[i]] = flat[i + 1] end
  return row
end

local function encoded_rows(ids)
  local found = {}
  for i, id in ipairs(ids) do found[i] = cjson.encode(read_row(id) or cjson.null) end
  return '[' .. table.concat(found, ',') .. ']'
end

-- The sorted sets that list a row, with its score in each. Absent fields are at their default.
local function indexes(row)
  local sets = {['state:' .. row.lane .. '/' .. row.state] = row.created}
  if row.rank then sets['queue:' .. row.lane .. '/' .. (row.queue or '')] = row.rank end
  if row.owner then sets['owner:' .. row.owner] = row.created end
  if row.wake_at then sets['timer:'] = row.wake_at end
  if row.lease_at then sets['lease:' .. row.lane] = row.lease_at end
  if row.lost then sets['lost:' .. row.lane] = row.created end
  if string.find(row.awaits or '', '"signal:', 1, true) then sets['signal:' .. row.lane] = row.created end
  return sets
end

local function erase(row)
  for set in pairs(indexes(row)) do redis.call('ZREM', prefix .. set, row.id) end
  redis.call('DEL', run_key(row.id))
end

local function write(row)
  local flat = {}
  for name, value in pairs(row) do
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', run_key(row.id), unpack(flat))
  for set, score in pairs(indexes(row)) do redis.call('ZADD', prefix .. set, score, row.id) end
  redis.call('SADD', prefix .. 'counted', 'state:' .. row.lane .. '/' .. row.state)
  if row.rank then redis.call('SADD', prefix .. 'counted', 'queue:' .. row.lane .. '/' .. (row.queue or '')) end
  if row.owner then redis.call('ZADD', prefix .. 'members', 'NX', now_text, row.owner) end
end

