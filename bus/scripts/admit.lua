-- ARGV: stamp, expected top, then for each entry:
-- lsn, job, at, payload, n, and n more names and values.
local l = lane(1)
local refused = refusal(l, ARGV[1])
if refused then return refused end
if top_of(l) ~= ARGV[2] then return {'damaged', 'its last entry is not the one last admitted'} end

local call, argv, stream = redis.call, ARGV, l.stream
local counted = call('HLEN', l.attempts) > 0
local i, last = 3, #argv
while i <= last do
  local used = counted and call('HGET', l.attempts, argv[i])
  if used or argv[i + 4] ~= '0' then
    local more = {unpack(argv, i + 5, i + 4 + argv[i + 4])}
    local step = 5 + #more
    if used then table.insert(more, 1, 'attempts') table.insert(more, 2, used) end
    call('XADD', stream, argv[i], 'job', argv[i + 1], 'at', argv[i + 2], 'payload', argv[i + 3], unpack(more))
    i = i + step
  else
    call('XADD', stream, argv[i], 'job', argv[i + 1], 'at', argv[i + 2], 'payload', argv[i + 3])
    i = i + 5
  end
end
return {'ok'}
