-- ARGV: stamp, the most batches of reports to return.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end

local top, info = top_of(l), group_of(l)
if not top then return {'damaged', 'its stream is missing'} end
if not info then return {'damaged', 'its consumer group is missing'} end
if redis.call('SISMEMBER', l.lanes, l.group) == 0 then return {'damaged', 'it is not listed'} end
redis.call('HLEN', l.attempts) -- fails on a key of the wrong type

local held = redis.call('ZCOUNT', l.delayed, '+inf', '+inf')
local in_line = redis.call('ZCARD', l.order) / 2
if held > 0 and held >= in_line then return {'damaged', 'entries wait for a turn that will not come'} end

local pending, quiet = field(info, 'pending'), nil
-- An entry is in line only while it is pending or delayed. Any other would never leave.
if in_line > pending + redis.call('ZCARD', l.delayed) then return {'damaged', 'a lost entry holds its place in a line'} end
if pending > 0 then
  for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', l.stream, GROUP)) do
    if field(consumer, 'pending') > 0 then quiet = math.min(quiet or math.huge, field(consumer, 'idle')) end
  end
end

return {
  'ok', top, field(info, 'last-delivered-id'), redis.call('XLEN', l.stream), pending, quiet or 0,
  redis.call('ZCARD', l.delayed), redis.call('ZCOUNT', l.delayed, '-inf', now_ms()),
  redis.call('LLEN', l.reports), redis.call('LRANGE', l.reports, 0, ARGV[2] - 1),
}
