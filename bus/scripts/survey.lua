-- Returns for each lane the protocol of its stamp and, if it can be read, the
-- last LSN delivered.
local replies = {}
for i = 1, LANES do
  local l = lane(i)
  replies[i] = {string.match(try('GET', l.stamp) or '', '^%d*'), delivered_of(l) or false}
end
return replies
