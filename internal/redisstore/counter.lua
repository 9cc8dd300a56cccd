-- Fixed windows (Window, Cooldown, Between) and blocks: an integer that expires
-- when its span ends. check.extra is the end of a Between, and otherwise 0.
--
-- A receipt has the window's TTL as its detail.
--
-- Reads: broken, call, int, miniredis, now, put, read.
-- Writes: the entries of written.

local function load(check, k)
  if check.closed then
    return 0
  end
  local value, ttl = read(k)
  if value and not written[check.key] and not string.find(value, '^[1-9]%d*$') then
    broken()
  end
  local isBetween = check.extra > 0
  local left = isBetween and check.extra - now or check.span
  if ttl <= 0 then
    check.ttl = left
    return 0
  end
  -- The key's own TTL says when it admits again. But a key that would live much
  -- longer than its Between has been left behind by the clock.
  local leftBehind = isBetween and ttl > left + 1000
  check.ttl = leftBehind and left or ttl
  return value + 0
end

local function timeUntil(check)
  return check.ttl
end

local function add(check)
  local key = check.key
  local used, cost = check.used, check.cost
  if used == 0 then
    put(key, int(cost), check.ttl)
    return cost
  end
  local amount = cost
  if used + cost > Max.Amount then
    amount = math.max(Max.Amount - used, 0)
  end
  used = call('INCRBY', key, int(amount))
  written[key] = used
  if used == amount then -- the key expired in the middle of the script, as it can on Kvrocks and miniredis
    call('PEXPIRE', key, int(check.ttl))
  end
  return used
end

-- A window can seem to end this much later than its receipt says. Before Redis 7.2 the
-- clock moves during a script, and a key that migrates to another node ends a little later.
local SLACK = 1000

-- An integer has no room for an identity, so a window is known by its end. Only a reset
-- lets the next window end within the slack, and that reset leaves a tombstone.
local function sameWindow(check, receipt)
  local ends = receipt.at + receipt.detail
  local slack = SLACK
  -- On a miniredis that is left alone, the clock moves while the key's TTL stands still.
  if miniredis and check.ttl == receipt.detail then
    slack = slack + receipt.age
  end
  local endsNow = now + check.ttl
  -- After a slower migration, a window that opened well before the charge is still no
  -- later one. miniredis's FastForward hides when it opened.
  local openedBefore = not miniredis and endsNow - check.span < receipt.at - SLACK
  return now < ends and (endsNow <= ends + slack or openedBefore)
end

local function remove(check, receipt)
  if check.used == 0 then
    return
  end
  local isBetween = check.extra > 0 -- its key names its span
  if not isBetween and not sameWindow(check, receipt) then
    return
  end
  local left = 0
  if check.used > check.cost then
    left = call('DECRBY', check.key, int(check.cost)) -- below 0 if the key has just expired
  end
  if left > 0 then
    written[check.key] = left
  else
    put(check.key, false, 0)
  end
end

return {load = load, timeUntil = timeUntil, add = add, remove = remove, cells = 0}
