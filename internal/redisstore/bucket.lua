-- Token bucket. debt.lua has its arithmetic and its value. check.extra is the rate.
--
-- A receipt has the mark. Its detail is the debt's fraction of a unit, in parts of the span.
--
-- Reads: broken, int, miniredis, newMark, now, put, read, timeOf.
-- Writes: nothing.

local muldiv, readDebt, addDebt
include 'debt'

-- units sets the debt, and returns it in units, counting one that is partly refilled.
local function units(check, ms, rest)
  local used, fraction = muldiv(ms, check.rate, rest, check.span)
  check.ms, check.rest = ms, rest
  check.detail = fraction
  return fraction > 0 and used + 1 or used
end

local function load(check, k)
  local value, ttl = read(k)
  local at = now
  if miniredis and ttl > 0 then
    local ends = string.match(value, '^%d+ %d+ (%d+)') or 0
    at = timeOf(tonumber(ends), ttl)
  end
  check.at = at
  if value then
    local newRate = check.action ~= Action.Refund and check.extra -- a refund leaves the rate as it is
    local ms, rest, mark, ends, behind, rate = readDebt(value, at, newRate)
    if not ms then
      broken()
    elseif mark and ttl > 0 then
      check.rate = rate
      check.mark = mark + 0
      check.ttl = ends - at
      check.behind = behind
      return units(check, ms, rest)
    end
  end
  check.rate = check.extra
  check.mark = newMark(k)
  return units(check, 0, 0)
end

local function timeUntil(check, level)
  local ms, rest = muldiv(level, check.span, 0, check.rate)
  local wait = check.behind + check.ms - ms + (check.rest > rest and 1 or 0)
  -- After a cut in the rate, the key expires before the debt is paid.
  return wait < check.ttl and wait or check.ttl
end

-- owe adds the refill time of some units and a fraction to the debt, or with a
-- sign of -1 takes it off. It returns the new debt.
local function owe(check, whole, fraction, sign)
  local moreMs, moreRest = muldiv(whole, check.span, fraction, check.rate)
  local value, ttl, ms, rest = addDebt(check.ms, check.rest, sign * moreMs, sign * moreRest, check.rate, int(check.mark), check.at)
  put(check.key, value, ttl)
  check.ttl, check.behind = ttl, 0
  return ms, rest
end

local function add(check)
  return units(check, owe(check, check.cost, 0, 1))
end

-- What has refilled since the charge may have been used by others, so
--
--   credit = clamp(max(cost, debt after the charge - credits since) - refill since, 0, units given back)
local function remove(check, receipt)
  local max = math.max
  local credits = (check.mark - receipt.mark) % 2 ^ 52
  local mostCredits = math.min(max(2 ^ 20, 4096 * check.n), 2 ^ 45) -- more than this shows the mark of another bucket
  if check.used == 0 or credits > mostCredits then
    return
  end
  local whole, fraction = receipt.used - credits, receipt.detail
  if fraction > 0 then -- receipt.used was rounded up
    whole = whole - 1
  end
  if whole < receipt.units then
    whole = receipt.units
    fraction = 0
  end
  local elapsed = max(check.at - receipt.at, 0)
  local refill, refillFraction = muldiv(elapsed, max(check.rate, check.extra), 0, check.span)
  whole = whole - refill
  fraction = fraction - refillFraction
  if fraction < 0 then
    whole = whole - 1
    fraction = fraction + check.span
  end
  if whole >= check.cost then
    whole = check.cost
    fraction = 0
  end
  if whole >= 0 and whole + fraction > 0 then
    local credit = fraction > 0 and whole + 1 or whole
    check.mark = (check.mark + credit) % 2 ^ 52
    owe(check, whole, fraction, -1)
  end
end

return {load = load, timeUntil = timeUntil, add = add, remove = remove, cells = Cells.Bucket}
