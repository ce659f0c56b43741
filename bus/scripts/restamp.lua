-- ARGV: the old stamp, the new stamp.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end
redis.call('SET', l.stamp, ARGV[2])
return {'ok'}
