-- Bucket: the time that the bucket needs to fill again, as `ms` milliseconds
-- and `rest` parts in `rate` of one more. Nothing is rounded, so nothing drifts.
--
-- The value is "ms rest ends rate mark": that debt when it was written, the
-- key's expiry, when it is full again, and a random number that is drawn anew
-- whenever the bucket has been full.

local bucket, store, match = {}, use('store'), string.match

local MAX_REFILL = 100 * 365 * 86400 * 1000

-- muldiv returns the quotient and remainder of (a * b + c) / d, for a below
-- 10^15 and the others up to 10^12, even where a double cannot hold a * b.
local function muldiv(a, b, c, d)
  local whole, part = 0, a * b + c
  if part > 1e15 then
    part = 0
    for power = 4, 0, -1 do -- long multiplication, three digits at a time
      part = part * 1000 + math.floor(a / 1000 ^ power) % 1000 * b
      local rest = part % d
      whole = whole * 1000 + (part - rest) / d
      part = rest
    end
    part = part + c
  end
  local rest = part % d
  return whole + (part - rest) / d, rest
end

-- units returns the debt in units, counting one that is partly refilled.
local function units(limit)
  local used, begun = muldiv(limit.ms, limit.rate, limit.rest, limit.span)
  return begun > 0 and used + 1 or used
end

local function full(limit, k, at)
  limit.at, limit.ms, limit.rest, limit.mark, limit.tail = at, 0, 0, input[1] + k, false
  return 0
end

function bucket.load(limit, k)
  local value, life = store.read(k)
  if not value then
    return full(limit, k, now)
  end
  local owed, part, ends, tail, rate, mark = match(value, '^(%d+) (%d+) (%d+)( ([1-9]%d*) (%d+))$')
  if not owed then
    store.broken()
  end
  local ms, rest = owed + 0, part + 0
  ends = ends + 0
  local at = store.time(ends, life)
  if life <= 0 or ends <= at then
    return full(limit, k, now)
  end
  local elapsed = (rest > 0 and ms + 1 or ms) - (ends - at)

  -- A new rate keeps the units that were used, and applies from the last
  -- write. A refund names no rate, and leaves it as it is.
  rate = rate + 0
  if limit.receipt then
    limit.rate = rate
  elseif limit.rate ~= rate then
    local slower, remainder = muldiv(ms, rate, rest, limit.rate)
    ms = math.min(slower, MAX_REFILL + elapsed)
    rest = remainder
    tail = false
  end
  ms = ms - elapsed
  if ms < 0 or ms + rest == 0 then
    return full(limit, k, at)
  end
  limit.at, limit.ms, limit.rest, limit.mark, limit.tail, limit.life = at, ms, rest, mark + 0, tail, ends - at
  return units(limit)
end

function bucket.drain(limit, level)
  local ms, rest = muldiv(level, limit.span, 0, limit.rate)
  local wait = limit.ms - ms + (limit.rest > rest and 1 or 0)
  -- After a cut in the rate, the key expires before the debt is paid.
  return wait < limit.life and wait or limit.life
end

-- owe adds the refill time of limit.cost to the debt, or with a sign of -1
-- takes it off.
local function owe(limit, sign)
  local rate = limit.rate
  local whole, part = muldiv(limit.cost, limit.span, 0, rate)
  part = limit.rest + sign * part
  local rest = part % rate
  local ms = limit.ms + sign * whole + (part - rest) / rate
  if ms >= MAX_REFILL then
    ms = MAX_REFILL
    rest = 0
  end
  local life = rest > 0 and ms + 1 or ms
  if life <= 0 then
    return store.delete(limit.key)
  end
  local tail = limit.tail or format(' %d %d', rate, limit.mark)
  store.put(limit.key, format('%d %d %d', ms, rest, limit.at + life) .. tail, life)
  limit.ms, limit.rest, limit.life = ms, rest, life
end

function bucket.add(limit)
  owe(limit, 1)
  return limit.ms < MAX_REFILL and limit.used + limit.cost or units(limit)
end

function bucket.remove(limit)
  if limit.mark == limit.receipt.mark then
    owe(limit, -1)
  end
end

return bucket
