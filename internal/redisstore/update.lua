-- The operation that never refuses: it applies the action of each check.
--
-- The job's keys are those of its checks, and then the tombstones of the checks that use one.
--
-- Reads: KEYS, call, count, decode, fetched, input, list, micros, miniredis, put.
-- Writes: update, and the entries of reply and written.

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

-- update adds one cell to the reply after cell `at`, and returns it.
function update(k, at)
  for i = 1, count do
    local check = list[i]
    check.key = KEYS[k + i]
    if check.action ~= RESET then -- a reset also clears a broken key
      check.used = check.algorithm.load(check, k + i)
    end
  end
  applyAll(k + count)
  reply[at + 1] = 0
  return at + 1
end
