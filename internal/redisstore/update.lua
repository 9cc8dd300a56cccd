-- The operation that never refuses: it applies the action of each check.
--
-- In the input, the number of checks and the TTL of the marker come before the checks.
-- The job's keys are those of its checks, then its marker if that TTL is above 0, and
-- then the tombstones of the checks that use one.
--
-- A marker makes the update safe to repeat. It is written before the counters, so that a
-- Redis that takes no writes changes nothing. Its value is the update's report.
--
-- Reads: KEYS, call, count, decode, fetched, input, int, list, micros, miniredis, prepare, put.
-- Writes: update, and the entries of written.

local APPLIED, HALF_APPLIED = '0', '1'
local CHARGE, RESET, EXTEND, REFUND, RENEW = 3, 4, 5, 6, 7 -- as in store.Action

local resetWithTombstone, wasResetSince
include 'tombstone'

local function receiptOf(check)
  local units, used, at, mark, detail, age, micros, resetEnded, resetBegun = decode('<ddddddddd', input, check.more)
  return {
    units = units, used = used, at = at, mark = mark, detail = detail, age = age,
    micros = micros, resetEnded = resetEnded, resetBegun = resetBegun,
  }
end

-- apply carries out the check's action. If it uses a tombstone, that is KEYS[k].
local function apply(check, k)
  local action = check.action
  if action == CHARGE and not check.closed then
    check.algorithm.add(check)
  elseif action == REFUND then
    local receipt = receiptOf(check)
    if not (check.usesTombstone and wasResetSince(k, receipt)) then
      check.algorithm.remove(check, receipt)
    end
  elseif action == RESET and check.usesTombstone then
    resetWithTombstone(check, k)
  elseif action == RESET then
    put(check.key, false, 0)
  elseif action == EXTEND and (check.used == 0 or check.ttl < check.span) then
    put(check.key, '1', check.span)
  elseif action == RENEW then
    check.mark = receiptOf(check).mark
    check.algorithm.add(check)
  end
end

-- applyAll applies the checks, whose tombstones follow KEYS[k].
local function applyAll(k)
  for i = 1, count do
    local check = list[i]
    if check.usesTombstone then
      k = k + 1
    end
    if not check.sharesKey then -- otherwise another check changes its key
      apply(check, k)
    end
  end
end

-- loadAll reads the checks, whose keys follow KEYS[k].
local function loadAll(k)
  for i = 1, count do
    local check = list[i]
    check.key = KEYS[k + i]
    if check.action ~= RESET then -- a reset also clears a broken key
      check.used = check.algorithm.load(check, k + i)
    end
  end
end

-- applyOnce is applyAll, after the marker at KEYS[k].
local function applyOnce(k, markerTTL)
  call('SET', KEYS[k], APPLIED, 'PX', int(markerTTL))
  local ok, failure = pcall(applyAll, k)
  if not ok then
    call('SET', KEYS[k], HALF_APPLIED, 'KEEPTTL')
    error(failure, 0)
  end
end

-- update carries out the job that begins at `first` in the input, and whose keys
-- follow KEYS[k]. It returns the report, which is one number.
function update(first, k)
  local total, markerTTL, firstCheck = decode('<dd', input, first)
  local marker = markerTTL > 0 and k + total + 1
  if marker and fetched[marker] then
    return fetched[marker] + 0
  end
  prepare(firstCheck, total)
  loadAll(k)
  if marker then
    applyOnce(marker, markerTTL)
  else
    applyAll(k + total)
  end
  return 0
end
