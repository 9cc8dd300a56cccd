-- The operation that never refuses: it applies the action of each check.
--
-- Reads: KEYS, count, decode, input, list, put.
-- Writes: update, and the entries of reply.

local CHARGE, RESET, EXTEND, REFUND, RENEW = 3, 4, 5, 6, 7 -- as in store.Action

local function receiptOf(check)
  local units, used, at, mark, detail, age = decode('<dddddd', input, check.more)
  return {units = units, used = used, at = at, mark = mark, detail = detail, age = age}
end

-- update adds a cell for each check to the reply after cell `at`, and returns the last.
-- That cell is 1 for a reset that found its key, and otherwise 0.
function update(k, at)
  for i = 1, count do
    local check = list[i]
    check.key = KEYS[k + i]
    if check.action ~= RESET then -- a reset also clears a broken key
      check.used = check.algorithm.load(check, k + i)
    end
  end
  for i = 1, count do
    local check = list[i]
    local action = check.action
    reply[at + i] = 0
    if check.sharesKey then
      -- Another check changes its key.
    elseif action == CHARGE and not check.closed then
      check.algorithm.add(check)
    elseif action == RESET then
      reply[at + i] = put(check.key, false, 0)
    elseif action == EXTEND and (check.used == 0 or check.ttl < check.span) then
      put(check.key, '1', check.span)
    elseif action == REFUND then
      check.algorithm.remove(check, receiptOf(check))
    elseif action == RENEW then
      check.mark = receiptOf(check).mark
      check.algorithm.add(check)
    end
  end
  return at + count
end
