-- The short path for a job that is one token bucket with room. Like
-- shortwindows.lua, it leaves any other job to job.lua.
--
-- Reads: KEYS, call, cost, decode, extra, fetched, input, keyCount, n, now, span, stop.
-- Writes: done, failure, size, addDebt, muldiv, readDebt, and the entries of reply and written.

if not muldiv then
  include 'debt'
end
local rate = extra
local costMs, costRest = muldiv(cost, span, 0, rate)

while done < stop do
  local key = KEYS[done + 1]
  local ttl = call('PTTL', key)
  local value = written[key] or fetched[done + 1]
  local ms, rest, mark
  if ttl == -2 then
    ms = 0
  elseif ttl > 0 and value then
    ms, rest, mark = readDebt(value, now, rate)
  end
  if not ms then -- the key has expired, or is broken
    break
  elseif not mark then -- it is full, so it gets a mark as from newMark in job.lua
    local random = decode('<d', input, 1)
    rest = 0
    mark = string.format('%d', (random + done * 2 ^ 40) % 2 ^ 52)
  end

  local used, fraction = muldiv(ms, rate, rest, span)
  used = used + cost
  if fraction > 0 then
    used = used + 1
  end
  if used > n then
    break
  end
  value, ttl = addDebt(ms, rest, costMs, costRest, rate, mark, now)
  local ok, result = pcall(call, 'SET', key, value, 'PX', string.format('%d', ttl))
  if not ok then
    failure = result
    break
  end
  done = done + 1
  if done < keyCount then
    written[key] = value
  end

  -- There is more room once the unit that is partly used has refilled.
  local refill = (fraction > 0 and fraction or span) + rate - 1
  reply[size + 1] = used
  reply[size + 2] = (refill - refill % rate) / rate
  reply[size + 3] = mark + 0 -- from here on, the cells of the receipt
  reply[size + 4] = fraction
  reply[size + 5] = 0
  size = size + 5
end
