-- Returns for each lane whether an entry is unfinished, and the lane's length.
local replies = {}
for i = 1, LANES do
  local l = lane(i)
  local info = group_of(l)
  local unfinished = info and (field(info, 'pending') > 0 or redis.call('EXISTS', l.delayed) == 1
    or #redis.call('XRANGE', l.stream, '(' .. field(info, 'last-delivered-id'), '+', 'COUNT', 1) > 0)
  replies[i] = {unfinished and 1 or 0, try('XLEN', l.stream) or 0}
end
return replies
