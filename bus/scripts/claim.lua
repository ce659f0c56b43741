-- ARGV: consumer, limit, idle ms (0 reclaims nothing), the attempts that make an
-- entry a suspect, the pause in ms after one.
-- Returns for each lane the ms until there is more to claim (or -1), and the entries.
local consumer, left, idle = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local now = now_ms()
local FORGOTTEN_MS = 600000

-- hand_over adds the entry to entries, unless the stream has lost it. Then it
-- must not hold up its name: a removal can trim what a rewind had just brought back.
local function hand_over(l, id, used, entries)
  local entry = redis.call('XCLAIM', l.stream, GROUP, consumer, 0, id, 'FORCE')[1]
  if not entry then return try('ZCARD', l.order) and leave_line(l, lsn_of(id)) end
  table.insert(entry[2], 'attempts')
  table.insert(entry[2], tostring(used))
  entries[#entries + 1] = entry
  left = left - 1
end

-- reclaim returns the ms until it should run again, if it left something.
local function reclaim(l, entries)
  for _, info in ipairs(redis.call('XINFO', 'CONSUMERS', l.stream, GROUP)) do
    local name = field(info, 'name')
    if field(info, 'pending') == 0 then
      if field(info, 'idle') > FORGOTTEN_MS then redis.call('XGROUP', 'DELCONSUMER', l.stream, GROUP, name) end
    elseif name ~= consumer then
      if left == 0 then return 0 end
      for _, lost in ipairs(redis.call('XPENDING', l.stream, GROUP, 'IDLE', idle, '-', '+', left, name)) do
        local used = redis.call('HINCRBY', l.attempts, lsn_of(lost[1]), 1)
        hand_over(l, lost[1], used, entries)
        if used >= tonumber(ARGV[4]) then return tonumber(ARGV[5]) end
      end
      if left == 0 then return 0 end
    end
  end
end

local function claim(l)
  local entries = {}
  if not (group_of(l) and try('HLEN', l.attempts) and try('ZCARD', l.delayed)) then return {-1, entries} end
  local again = idle > 0 and reclaim(l, entries)
  if left > 0 then
    for _, lsn in ipairs(redis.call('ZRANGE', l.delayed, '-inf', now, 'BYSCORE', 'LIMIT', 0, left)) do
      redis.call('ZREM', l.delayed, lsn)
      hand_over(l, lsn, redis.call('HGET', l.attempts, lsn) or 0, entries)
    end
  end
  local due = redis.call('ZRANGE', l.delayed, '-inf', '(+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  if due then again = math.min(again or math.huge, math.max(due - now, 0)) end
  return {again or -1, entries}
end

local replies = {}
for i = 1, LANES do replies[i] = claim(lane(i)) end
return replies
