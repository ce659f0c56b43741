-- ARGV: stamp, batches of reports, floor, drained, the settled LSNs below the
-- floor as one string, then those above it.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end

redis.call('LTRIM', l.reports, ARGV[2], -1)
redis.call('XTRIM', l.stream, 'MINID', ARGV[3])
in_pieces(6, #ARGV, function(...) redis.call('XDEL', l.stream, ...) end)

-- A reported entry has left no other trace. One that was retried, or settled some
-- other way, may have: only then is the string worth taking apart.
local traces = redis.call('EXISTS', l.attempts, l.delayed, l.order) > 0
if traces or #redis.call('XPENDING', l.stream, GROUP, '-', '(' .. ARGV[3] .. '-0', 1) > 0 then
  for lsn in string.gmatch(ARGV[5], '%d+') do ARGV[#ARGV + 1] = lsn end
end
in_pieces(6, #ARGV, function(...)
  redis.call('XACK', l.stream, GROUP, ...)
  if traces then
    redis.call('HDEL', l.attempts, ...)
    redis.call('ZREM', l.delayed, ...)
  end
end)
if redis.call('EXISTS', l.order) == 1 then
  for i = 6, #ARGV do leave_line(l, ARGV[i]) end
end
if ARGV[4] == '1' then redis.call('DEL', l.attempts) end
return {'ok', redis.call('LLEN', l.reports)}
