-- ARGV: stamp.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused and refused[2] then return refused end

for key, kind in pairs({[l.reports] = 'list', [l.attempts] = 'hash', [l.lanes] = 'set'}) do
  if redis.call('TYPE', key).ok ~= kind then redis.call('DEL', key) end
end
redis.call('DEL', l.stream, l.delayed, l.order)
redis.call('XGROUP', 'CREATE', l.stream, GROUP, '0', 'MKSTREAM')
redis.call('SADD', l.lanes, l.group)
redis.call('SET', l.stamp, ARGV[1])
return {'ok'}
