-- Sliding window log: a list with the time of each unit, oldest first. It expires
-- one span after its newest unit. A receipt's mark is the time of its units.
--
-- Reads: broken, call, expire, int, miniredis, now, timeOf.
-- Writes: nothing.

local min = math.min

local LONG_LOG = 200 -- LREM reads so many units in the time of about one more command
local PUSH_SIZE = 1000 -- well within what unpack can do

local function timeAt(key, index)
  return tonumber(call('LINDEX', key, int(index))) or broken()
end

local function load(check)
  local key = check.key
  local length = call('LLEN', key)
  local ttl = length > 0 and call('PTTL', key) or -2
  check.length, check.ttl = length, ttl
  check.at, check.mark = now, now
  if ttl <= 0 then
    return 0
  end

  local newest = timeAt(key, -1)
  local at = miniredis and timeOf(newest + check.span, ttl) or now
  check.at = at
  check.mark = at > newest and at or newest -- keeps the order if the clock steps back
  local horizon = at - check.span
  if newest <= horizon then
    return 0
  end

  -- Find the oldest unit that still counts. It is usually near the head, so
  -- the search starts there and doubles its stride until it has to bisect.
  local expired, live = -1, length - 1
  local stride = 1
  check.oldest = newest
  while live - expired > 1 do
    local index = min(expired + stride, math.floor((expired + live) / 2))
    local unit = timeAt(key, index)
    if unit <= horizon then
      expired = index
      stride = stride * 2
    else
      live = index
      check.oldest = unit
    end
  end
  return length - live
end

local function timeUntil(check, level)
  local isOldest = level == check.used - 1
  local unit = isOldest and check.oldest or timeAt(check.key, -level - 1)
  return unit + check.span - check.at
end

local function add(check)
  local key = check.key
  local cost = min(check.cost, Max.Logged)
  local units = {int(check.mark)}
  for i = 2, min(cost, PUSH_SIZE) do
    units[i] = units[1]
  end
  for left = cost, 1, -PUSH_SIZE do
    call('RPUSH', key, unpack(units, 1, min(left, PUSH_SIZE)))
  end
  expire(key, check.mark + check.span - check.at, check.ttl)

  local used = min(check.used + cost, Max.Logged)
  if used < check.length + cost then
    call('LTRIM', key, int(-used), '-1')
  end
  if check.used == 0 then
    check.oldest = check.mark
  end
  return used
end

local function remove(check, receipt)
  local key = check.key
  if check.used == 0 or receipt.mark < check.oldest then -- its units no longer count
    return
  end
  -- Units of one millisecond are alike, so it does not matter which ones go. LREM reads
  -- every unit on its way to them, so in a long log it starts from the nearer end.
  local isLong = check.length > LONG_LOG
  local fromOldest = isLong and receipt.mark <= timeAt(key, math.floor(check.length / 2))
  local count = fromOldest and check.cost or -check.cost
  local removed = call('LREM', key, int(count), int(receipt.mark))
  if removed < check.length then
    call('PEXPIRE', key, int(timeAt(key, -1) + check.span - check.at))
  end
end

return {load = load, timeUntil = timeUntil, add = add, remove = remove, cells = Cells.Sliding}
