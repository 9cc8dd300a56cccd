-- Bucket: the time that the bucket needs to fill again, as `ms` milliseconds
-- and `rest` parts in `rate` of one more. Nothing is rounded, so nothing drifts.
--
-- The value is "ms rest rate since ends": that debt when it was written, the
-- time the bucket was last full, and the key's expiry, when it is full again.

local bucket = {}
algorithms.bucket = bucket

local MAX_REFILL = 100 * 365 * 86400 * 1000

-- muldiv returns the quotient and remainder of (a * b + c) / d, for a below
-- 10^15 and the others up to 10^12, even where a double cannot hold a * b.
local function muldiv(a, b, c, d)
  local whole, part = 0, a * b + c
  if part > 1e15 then
    part = 0
    for power = 4, 0, -1 do -- long multiplication, three digits at a time
      part = part * 1000 + floor(a / 1000 ^ power) % 1000 * b
      local rest = part % d
      whole = whole * 1000 + (part - rest) / d
      part = rest
    end
    part = part + c
  end
  local rest = part % d
  return whole + (part - rest) / d, rest
end

function bucket.load(limit, k)
  local value, life = read(k)
  limit.at, limit.since, limit.ms, limit.rest = now, now, 0, 0
  if not value then
    return 0
  end
  local owed, part, rate, since, ends = match(value, '^(%d+) (%d+) ([1-9]%d*) (%d+) (%d+)$')
  if not owed then
    broken()
  end
  local at = keyTime(ends + 0, life)
  life = min(life, ends - at)
  if life <= 0 then
    return 0
  end

  -- A new rate keeps the units that were used, and applies from the last
  -- write. A refund names no rate, and leaves it as it is.
  limit.rate = limit.rate or rate + 0
  local ms, rest = muldiv(owed + 0, rate + 0, part + 0, limit.rate)
  local elapsed = owed + (part == '0' and 0 or 1) - life
  ms = min(ms - elapsed, MAX_REFILL)
  if ms < 0 or ms + rest == 0 then
    limit.at, limit.since = at, at
    return 0
  end
  limit.at, limit.since, limit.ms, limit.rest, limit.life = at, since + 0, ms, rest, life
  local used, begun = muldiv(ms, limit.rate, rest, limit.span)
  return begun > 0 and used + 1 or used
end

function bucket.drain(limit, level)
  local ms, rest = muldiv(level, limit.span, 0, limit.rate)
  -- After a cut in the rate, the key expires before the debt is paid.
  return min(limit.ms - ms + (limit.rest > rest and 1 or 0), limit.life)
end

-- owe adds the refill time of limit.cost to the debt, or with a sign of -1
-- takes it off.
local function owe(limit, sign)
  local rate = limit.rate
  local ms, rest = muldiv(limit.cost, limit.span, 0, rate)
  rest = limit.rest + sign * rest
  ms = limit.ms + sign * ms + floor(rest / rate)
  rest = rest % rate
  if ms >= MAX_REFILL then
    ms = MAX_REFILL
    rest = 0
  end
  local life = rest > 0 and ms + 1 or ms
  if life <= 0 then
    return delete(limit.key)
  end
  put(limit.key, format('%d %d %d %d %d', ms, rest, rate, limit.since, limit.at + life), life)
  limit.ms, limit.rest, limit.life = ms, rest, life
end

function bucket.add(limit)
  owe(limit, 1)
  return limit.used + limit.cost
end

function bucket.remove(limit)
  if limit.since <= limit.receipt.at then
    owe(limit, -1)
  end
end
