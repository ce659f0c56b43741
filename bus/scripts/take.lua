-- ARGV: consumer, the most entries from each lane, ordered.
-- Returns for each lane the last LSN delivered, how many entries were read, and
-- those of them that may run now.
local function take(l)
  local read = try('XREADGROUP', 'GROUP', GROUP, ARGV[1], 'COUNT', ARGV[2], 'STREAMS', l.stream, '>')
  if not read then return {delivered_of(l) or false} end
  local entries = read[1][2]
  local runnable = entries
  if ARGV[3] == '1' then
    runnable = {}
    for _, entry in ipairs(entries) do
      local lsn, name = lsn_of(entry[1]), field(entry[2], 'name')
      if not name or line_up(l, lsn, name) then
        runnable[#runnable + 1] = entry
      else
        delay(l, lsn, '+inf')
      end
    end
  end
  return {entries[#entries][1], #entries, runnable}
end

local replies = {}
for i = 1, LANES do replies[i] = take(lane(i)) end
return replies
