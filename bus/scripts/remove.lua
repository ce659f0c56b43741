-- ARGV: stamp, batches of reports, floor, drained, how many of the LSNs are
-- below the floor, then the LSNs.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end

redis.call('LTRIM', l.reports, ARGV[2], -1)
redis.call('XTRIM', l.stream, 'MINID', ARGV[3])
in_pieces(6 + ARGV[5], #ARGV, function(...) redis.call('XDEL', l.stream, ...) end)

-- A reported entry is acknowledged already. One that was settled some other way
-- may be anywhere, but is seldom worth passing every LSN to XACK for.
local pending = redis.call('XPENDING', l.stream, GROUP)
if pending[1] > 0 and #ARGV >= 6 and tonumber(lsn_of(pending[2])) <= tonumber(ARGV[#ARGV]) then
  in_pieces(6, #ARGV, function(...) redis.call('XACK', l.stream, GROUP, ...) end)
end
if redis.call('EXISTS', l.attempts, l.delayed) > 0 then
  in_pieces(6, #ARGV, function(...)
    redis.call('HDEL', l.attempts, ...)
    redis.call('ZREM', l.delayed, ...)
  end)
end
if redis.call('EXISTS', l.order) == 1 then
  for i = 6, #ARGV do leave_line(l, ARGV[i]) end
end
if ARGV[4] == '1' then redis.call('DEL', l.attempts) end
return {'ok', redis.call('LLEN', l.reports)}
