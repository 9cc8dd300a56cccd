-- The operation that never refuses: it applies the action of each check.
--
-- The jobs of a run have the same limits. In the input, the number of checks and the marker's
-- TTL and value come before those. After them, each check of each job has a record: its
-- cost, its action, its receipt, and the three numbers that tombstone.lua reads.
--
-- A job's keys are those of its checks, then its marker if that TTL is above 0, and
-- then the tombstones of the checks that declare one.
--
-- A marker makes the update safe to repeat. It is written before the counters, so that a
-- Redis that takes no writes changes nothing. Its value is the update's report.
--
-- Reads: KEYS, afterChecks, call, count, decode, fetched, input, int, list, micros,
-- miniredis, prepare, put.
-- Writes: update, and the entries of written.

local resetWithTombstone, wasResetSince
include 'tombstone'

-- The run that was last prepared.
local run -- where it begins in the input
local markerTTL -- as text, or false
local markerValue, markerText -- the same number
local nextRecord -- where the records of its next job begin in the input

local function prepareRun(first)
  local total, ttl, value, firstCheck = decode('<ddd', input, first)
  prepare(firstCheck, total)
  run = first
  markerTTL = ttl > 0 and int(ttl)
  markerValue = value
  markerText = markerTTL and int(value)
  nextRecord = afterChecks
  for i = 1, count do
    list[i].receipt = list[i].receipt or {}
  end
end

-- loadAll reads the checks, whose keys follow KEYS[k], and their records.
local function loadAll(k, record)
  for i = 1, count do
    local check = list[i]
    local r = check.receipt
    check.cost, check.action, r.units, r.used, r.at, r.mark, r.detail, r.age, check.order = decode('<dddddddd', input, record)
    record = record + Size.Record
    check.key = KEYS[k + i]
    if check.action ~= Action.Reset then -- a reset also clears a broken key
      check.used = check.algorithm.load(check, k + i)
    end
  end
end

-- apply carries out the check's action. If it declares a tombstone, that is KEYS[k].
local function apply(check, k)
  local action = check.action
  if action == Action.Refund then
    if not (check.hasTombstone and wasResetSince(check, k)) then
      check.algorithm.remove(check, check.receipt)
    end
  elseif action == Action.Charge and not check.closed then
    check.algorithm.add(check)
  elseif action == Action.Reset and check.hasTombstone then
    resetWithTombstone(check, k)
  elseif action == Action.Reset then
    put(check.key, false, 0)
  elseif action == Action.Extend and (check.used == 0 or check.ttl < check.span) then
    put(check.key, '1', check.span)
  elseif action == Action.Renew then
    check.mark = check.receipt.mark
    check.algorithm.add(check)
  end
end

-- applyAll applies the checks, whose tombstones follow KEYS[k].
local function applyAll(k)
  for i = 1, count do
    local check = list[i]
    if check.hasTombstone then
      k = k + 1
    end
    if not check.sharesKey then -- otherwise another check changes its key
      apply(check, k)
    end
  end
end

-- update carries out the next job of the run that begins at `first` in the input. Its
-- keys follow KEYS[k]. It returns the report, which is one number.
function update(first, k)
  if first ~= run then
    prepareRun(first)
  end
  local record = nextRecord
  nextRecord = record + count * Size.Record
  if not markerTTL then
    loadAll(k, record)
    applyAll(k + count)
    return 0
  end

  local marker = k + count + 1
  if fetched[marker] then
    return fetched[marker] + 0
  end
  loadAll(k, record)
  call('SET', KEYS[marker], markerText, 'PX', markerTTL)
  local ok, failure = pcall(applyAll, marker)
  if not ok then
    call('SET', KEYS[marker], int(Marker.HalfApplied), 'KEEPTTL')
    error(failure, 0)
  end
  return markerValue
end
