-- ARGV: consumer, then GROUP:LSN for each entry to keep.
local consumer, keep, now = ARGV[1], {}, now_ms()
for i = 2, #ARGV do keep[ARGV[i]] = true end

for i = 1, LANES do
  local l, kept = lane(i), false
  for _, pending in ipairs(try('XPENDING', l.stream, GROUP, '-', '+', 1000000, consumer) or {}) do
    local lsn = lsn_of(pending[1])
    if keep[l.group .. ':' .. lsn] then kept = true else delay(l, lsn, now) end
  end
  if not kept and group_of(l) then redis.call('XGROUP', 'DELCONSUMER', l.stream, GROUP, consumer) end
end
return {}
