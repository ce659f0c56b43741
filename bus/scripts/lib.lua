-- Put in front of every script. A script is given seven keys for each lane.

local GROUP = 'workers'
local LANES = #KEYS / 7

local function lane(i)
  local k = (i - 1) * 7
  return {
    stream = KEYS[k + 1], stamp = KEYS[k + 2], reports = KEYS[k + 3], attempts = KEYS[k + 4],
    delayed = KEYS[k + 5], order = KEYS[k + 6], lanes = KEYS[k + 7],
    group = string.sub(KEYS[k + 1], -14),
  }
end

-- try is redis.call, but gives false for a key that is missing or of the wrong type.
local function try(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  for _, damage in ipairs({'NOGROUP', 'WRONGTYPE', 'no such key'}) do
    if string.find(reply.err, damage, 1, true) then return false end
  end
  error(reply)
end

-- field finds a value in a list of names and values.
local function field(pairs, name)
  for i = 1, #pairs, 2 do
    if pairs[i] == name then return pairs[i + 1] end
  end
end

local function lsn_of(id) return string.match(id, '^%d+') end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function top_of(l)
  local info = try('XINFO', 'STREAM', l.stream)
  return info and lsn_of(field(info, 'last-generated-id'))
end

local function group_of(l)
  for _, info in ipairs(try('XINFO', 'GROUPS', l.stream) or {}) do
    if field(info, 'name') == GROUP then return info end
  end
end

local function delivered_of(l)
  local info = group_of(l)
  return info and lsn_of(field(info, 'last-delivered-id'))
end

local function owner_of(l, lsn)
  local pending = try('XPENDING', l.stream, GROUP, lsn, lsn, 1)
  return pending and pending[1] and pending[1][2]
end

-- refusal is the reply for a caller whose stamp the lane does not carry.
local function refusal(l, stamp)
  local found = try('GET', l.stamp)
  if found ~= stamp then return {'stamp', found, top_of(l) or '0'} end
end

-- in_pieces hands f the arguments first..last, few enough at a time for unpack.
local function in_pieces(first, last, f)
  for i = first, last, 1000 do f(unpack(ARGV, i, math.min(i + 999, last))) end
end

-- The order key sorts two members for each named entry that an ordered consumer
-- has read: "n NAME LSN" lines the entry up, and "l LSN NAME" finds its line.

local function first_with(l, prefix)
  local member = redis.call('ZRANGE', l.order, '[' .. prefix, '(' .. prefix .. '~', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and string.sub(member, #prefix + 1)
end

local function padded(lsn) return string.rep('0', 20 - #lsn) .. lsn end

-- line_up returns whether the entry is the first of its name.
local function line_up(l, lsn, name)
  name = redis.sha1hex(name)
  redis.call('ZADD', l.order, 0, 'n ' .. name .. ' ' .. padded(lsn), 0, 'l ' .. lsn .. ' ' .. name)
  return first_with(l, 'n ' .. name .. ' ') == padded(lsn)
end

-- leave_line makes the next entry of the name due.
local function leave_line(l, lsn)
  local name = first_with(l, 'l ' .. lsn .. ' ')
  if not name then return end
  redis.call('ZREM', l.order, 'n ' .. name .. ' ' .. padded(lsn), 'l ' .. lsn .. ' ' .. name)
  local first = first_with(l, 'n ' .. name .. ' ')
  first = first and string.match(first, '[1-9]%d*')
  if first and redis.call('ZSCORE', l.delayed, first) == 'inf' then
    redis.call('ZADD', l.delayed, now_ms(), first)
  end
end

local function delay(l, lsn, due)
  redis.call('XACK', l.stream, GROUP, lsn)
  redis.call('ZADD', l.delayed, due, lsn)
end
