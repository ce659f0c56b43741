-- ARGV: stamp, the id to start after, limit.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end

-- A few at a time, since XRANGE brings the payloads along.
local refs, after, left = {}, ARGV[2], tonumber(ARGV[3])
while left > 0 do
  local entries = redis.call('XRANGE', l.stream, '(' .. after, '+', 'COUNT', math.min(left, 32))
  if #entries == 0 then break end
  for _, entry in ipairs(entries) do
    after = entry[1]
    refs[#refs + 1] = {after, field(entry[2], 'job') or ''}
  end
  left = left - #entries
end
return {'ok', refs}
