-- Concurrent: a sorted set of slots, each scored with the time when it expires. It
-- expires with its last slot. A receipt's mark is the name of its slot.
--
-- Reads: broken, call, expire, int, miniredis, newMark, now, timeOf.
-- Writes: nothing.

-- expiryOf returns when a slot expires, counting from the last, which is 1. It returns nil if there is none.
local function expiryOf(key, rank)
  local score = call('ZRANGE', key, int(-rank), int(-rank), 'WITHSCORES')[2]
  if score then
    return tonumber(score) or broken()
  end
  return nil
end

local function load(check, k)
  local key = check.key
  local ttl = call('PTTL', key)
  local at = now
  if miniredis and ttl > 0 then
    at = timeOf(expiryOf(key, 1), ttl)
  end
  check.ttl, check.at = ttl, at
  check.mark = newMark(k)
  check.untilLast = false -- the time until the last slot expires, once `add` knows it
  -- A missing key is read too, so that a missing permission shows before any charge.
  local used = call('ZCOUNT', key, '(' .. int(at), '+inf')
  return ttl > 0 and used or 0
end

local function timeUntil(check, level)
  if level == 0 and check.untilLast then
    return check.untilLast
  end
  return expiryOf(check.key, level + 1) - check.at
end

local function add(check)
  local key = check.key
  local ends = int(check.at + check.span)
  local slot = int(check.mark)
  if check.ttl == -1 then -- a key with no TTL counts as expired, so only this slot stays
    call('ZADD', key, '-1', slot)
    call('ZREMRANGEBYSCORE', key, '0', '+inf')
  end
  call('ZADD', key, ends, slot)
  local isAlone = check.used == 0
  check.untilLast = isAlone and check.span or expiryOf(key, 1) - check.at
  expire(key, check.untilLast, check.ttl)
  call('ZREMRANGEBYSCORE', key, '-inf', int(check.at))
  return check.used + 1
end

local function remove(check, receipt)
  local key = check.key
  if check.used == 0 then
    return
  end
  local hasOthers = check.used > 1 or expiryOf(key, 2) ~= nil -- those may have expired
  local removed = call('ZREM', key, int(receipt.mark))
  if removed == 1 and hasOthers then
    call('PEXPIRE', key, int(expiryOf(key, 1) - check.at))
  end
end

return {load = load, timeUntil = timeUntil, add = add, remove = remove, cells = Cells.Slots}
