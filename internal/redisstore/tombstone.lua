-- Tombstones. A fixed window or a sliding log has no identity, so a refund knows its
-- own counter by time. Where time cannot tell a counter from the next one, a reset
-- leaves a tombstone for as long as that counter would have lived. No decision reads it.
--
-- The value is "micros number": when the reset ran, and its number in its process.
-- In the input, check.order leads to a refund's store.Order, or to the number of a reset.
--
-- Reads: KEYS, call, decode, fetched, input, micros, miniredis, put.
-- Writes: resetWithTombstone, wasResetSince, and the entries of written.

-- A counter is young for this long after a window opened, or a log was charged.
-- It must be longer than SLACK in counter.lua.
local YOUNG = 2000
-- Numbers that are further apart than this are from different processes.
local ONE_PROCESS = 2 ^ 32

-- resetWithTombstone deletes the check's counter. It may leave a tombstone at KEYS[k].
function resetWithTombstone(check, k)
  local ttl = call('PTTL', check.key)
  put(check.key, false, 0)
  local isBetween = check.extra > 0
  local isYoung = ttl > check.span - YOUNG
  -- miniredis's TTLs do not follow its clock, so they do not show a counter's age.
  if ttl > 0 and (isBetween or isYoung or miniredis) then
    local number = decode('<d', input, check.order)
    -- A Redis that is out of memory may refuse this, and the reset must still work.
    pcall(put, KEYS[k], string.format('%d %d', micros, number), ttl)
  end
end

-- wasResetSince returns whether KEYS[k] is the tombstone of a reset that followed the refund's charge.
function wasResetSince(check, k)
  local tombstone = written[KEYS[k]] or fetched[k]
  if not tombstone then
    return false
  end
  local time, number = string.match(tombstone, '^(%d+) (%d+)$')
  if not time then
    return false
  end
  time = time + 0
  number = number + 0

  local charged, resetEnded, resetBegun = decode('<ddd', input, check.order)
  local isOurs = math.abs(number - resetBegun) < ONE_PROCESS
  if isOurs and number > resetBegun then -- it began after the charge was answered
    return true
  elseif isOurs and number <= resetEnded then
    -- It had returned before the charge was sent, but one that timed out may have run
    -- later. The times show that, unless the clock has gone back.
    return time > charged and time <= micros
  end
  return time >= charged
end
