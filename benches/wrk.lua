-- With the arguments LENGTH and SIZE, walks through an object in ranges. Ends with a line of totals.
-- There is no response(), because wrk would then copy every body into Lua.

function init(args)
  local length, size = tonumber(args[1]), tonumber(args[2])
  if not length then
    return
  end
  local requests, turn = {}, 0
  for first = 0, size - length, length do
    local range = string.format("bytes=%d-%d", first, first + length - 1)
    requests[#requests + 1] = wrk.format(nil, nil, { Host = wrk.headers.Host, Range = range })
  end
  request = function()
    turn = turn % #requests + 1
    return requests[turn]
  end
end

function done(summary)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  io.write(string.format("totals %d %d %d %d\n", summary.requests, summary.bytes, summary.duration, errors))
end
