-- ARGV: consumer, n, one batch of reports that says that n entries are done,
-- their n LSNs in order, then for each other result: lsn, a batch of one report
-- (empty for a delay), attempts used, the delay in ms.
local l, consumer, n = lane(1), ARGV[1], tonumber(ARGV[2])

-- Nobody comes for reports on a lane that has had their entries and is empty.
local function removed(lsn)
  return try('XLEN', l.stream) == 0 and tonumber(top_of(l) or 0) >= tonumber(lsn)
end

if n > 0 and not removed(ARGV[3 + n]) then
  redis.call('RPUSH', l.reports, ARGV[3])
  in_pieces(4, 3 + n, function(...) try('XACK', l.stream, GROUP, ...) end)
  if redis.call('EXISTS', l.order) == 1 then
    for i = 4, 3 + n do leave_line(l, ARGV[i]) end
  end
end

for i = 4 + n, #ARGV, 4 do
  local lsn, report, used = ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2])
  local held = owner_of(l, lsn) == consumer
  -- After a rebuild the result stands until somebody is given the entry again.
  if held or tonumber(lsn) > tonumber(delivered_of(l) or 0) then
    if report ~= '' then
      redis.call('RPUSH', l.reports, report)
      try('XACK', l.stream, GROUP, lsn)
      leave_line(l, lsn)
    else
      if used > tonumber(redis.call('HGET', l.attempts, lsn) or 0) then redis.call('HSET', l.attempts, lsn, used) end
      if held then delay(l, lsn, now_ms() + ARGV[i + 3]) end
    end
  end
end
return {}
