-- ARGV: consumer, then LSNs. Returns those that another consumer holds.
local l, taken = lane(1), {}
for i = 2, #ARGV do
  local owner = owner_of(l, ARGV[i])
  if owner == ARGV[1] then
    redis.call('XCLAIM', l.stream, GROUP, owner, 0, ARGV[i], 'JUSTID')
  elseif owner then
    taken[#taken + 1] = ARGV[i]
  end
end
return taken
