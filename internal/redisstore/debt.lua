-- The arithmetic and the stored value of a token bucket, for bucket.lua and
-- shortbucket.lua.
--
-- A bucket's debt is the time that it needs to fill again, which is
-- ms + rest / rate milliseconds. Nothing is rounded, so nothing drifts.
--
-- The value is "ms rest ends rate mark": the debt when it was written, the key's
-- expiry, the rate, and a mark. The mark is drawn anew whenever the bucket has been
-- full, and each refund adds the units that it credits.
--
-- Reads: nothing.
-- Writes: muldiv, readDebt, addDebt.

-- muldiv returns the quotient and remainder of (a * b + c) / d, for a below
-- 10^15 and the others up to 10^12, even where a double cannot hold a * b.
function muldiv(a, b, c, d)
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

-- readDebt returns the debt at a time, its mark as text, the key's expiry, how far
-- the clock is behind the last write, and the rate. It returns 0 alone if the bucket
-- is full, and nil if the value is broken.
--
-- A new rate keeps the units that were used, and applies from the last write.
function readDebt(value, at, newRate)
  local ms, rest, ends, rate, mark = string.match(value, '^(%d+) (%d+) (%d+) ([1-9]%d*) (%d+)$')
  if not ms then
    return nil
  end
  ms = ms + 0
  rest = rest == '0' and 0 or rest + 0
  ends = ends + 0
  rate = rate + 0.0
  -- If the clock has stepped back, the refill waits until it has caught up.
  local ttlWhenWritten = rest > 0 and ms + 1 or ms
  local elapsed = ttlWhenWritten - (ends - at)
  local behind = 0
  if elapsed < 0 then
    behind = -elapsed
    elapsed = 0
  end
  if newRate and newRate ~= rate then
    local slower, remainder = muldiv(ms, rate, rest, newRate)
    ms = math.min(slower, Max.Refill + elapsed)
    rest = remainder
    rate = newRate
  end
  ms = ms - elapsed
  if ends <= at or ms < 0 or ms + rest == 0 then
    return 0
  end
  return ms, rest, mark, ends, behind, rate
end

-- addDebt adds moreMs and moreRest, which may be negative, to a debt, up to 100
-- years. It returns the value to store at a time, its TTL, and the new debt.
function addDebt(ms, rest, moreMs, moreRest, rate, mark, at)
  local part = rest + moreRest
  rest = part % rate
  ms = ms + moreMs + (part - rest) / rate
  if ms >= Max.Refill then
    ms = Max.Refill
    rest = 0
  end
  local ttl = rest > 0 and ms + 1 or ms
  return string.format('%d %d %d %d %s', ms, rest, at + ttl, rate, mark), ttl, ms, rest
end
