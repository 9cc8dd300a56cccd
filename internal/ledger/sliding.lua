-- Sliding: a list with the time of each unit, oldest first. It expires one
-- span after its newest unit. A charge's mark is the time of its units.

local sliding, store = {}, use('store')
local int, min, max = store.int, math.min, math.max

local MAX_UNITS = 10000
local PUSH_SIZE = 1000 -- well within what unpack can do

local function stamp(key, index)
  return tonumber(call('LINDEX', key, int(index))) or store.broken()
end

function sliding.load(limit)
  local key = limit.key
  local length = call('LLEN', key)
  local life = length > 0 and call('PTTL', key) or 0
  limit.length, limit.now, limit.mark = length, now, now
  if life <= 0 then
    return 0
  end

  local newest = stamp(key, -1)
  limit.now = store.time(newest + limit.span, life)
  limit.mark = max(limit.now, newest) -- keeps the order if the clock steps back
  local horizon = limit.now - limit.span
  if newest <= horizon then
    return 0
  end

  -- Find the oldest unit that still counts. It is usually near the head, so
  -- the search starts there and doubles its stride until it has to bisect.
  local lapsed, live, stride = -1, length - 1, 1
  limit.oldest = newest
  while live - lapsed > 1 do
    local index = min(lapsed + stride, math.floor((lapsed + live) / 2))
    local time = stamp(key, index)
    if time <= horizon then
      lapsed = index
      stride = stride * 2
    else
      live = index
      limit.oldest = time
    end
  end
  return length - live
end

function sliding.drain(limit, level)
  local time = level == limit.used - 1 and limit.oldest or stamp(limit.key, -level - 1)
  return time + limit.span - limit.now
end

function sliding.add(limit)
  local key, cost = limit.key, min(limit.cost, MAX_UNITS)
  local units = {int(limit.mark)}
  for i = 2, min(cost, PUSH_SIZE) do
    units[i] = units[1]
  end
  for left = cost, 1, -PUSH_SIZE do
    call('RPUSH', key, unpack(units, 1, min(left, PUSH_SIZE)))
  end
  call('PEXPIRE', key, int(limit.mark + limit.span - limit.now))

  local used = min(limit.used + cost, MAX_UNITS)
  if used < limit.length + cost then
    call('LTRIM', key, int(-used), '-1')
  end
  if limit.used == 0 then
    limit.oldest = limit.mark
  end
  return used
end

function sliding.remove(limit)
  local key, at = limit.key, limit.receipt.mark
  -- Units of one millisecond are alike, so it does not matter which ones go.
  if at >= limit.oldest and call('LREM', key, int(-limit.cost), int(at)) < limit.length then
    call('PEXPIRE', key, int(stamp(key, -1) + limit.span - limit.now))
  end
end

return sliding
