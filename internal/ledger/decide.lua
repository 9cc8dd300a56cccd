-- The operations on a plan: a list of limits, whose keys follow KEYS[k].
-- A script is not rolled back, so each operation reads all before it writes.

local operations = {}

-- check loads every limit, and returns whether all the enforced ones admit.
local function check(limits, k)
  local admitted = true
  for i = 1, #limits do
    local limit = limits[i]
    limit.key = KEYS[k + i]
    local used, wait = limit.load(limit, k + i), limit.barred
    limit.used = used
    if not wait then
      local room = limit.n - limit.cost
      wait = used > room and limit.drain(limit, room) or 0
    end
    limit.wait = wait
    if wait > 0 and not limit.shadow then
      admitted = false
    end
  end
  return admitted
end

-- charge charges the limits that admit: the gates, or all the others. A twin
-- shares its key with a limit that is charged for both, and reads it again.
local function charge(plan, k, gates)
  local limits = plan.limits
  for i = 1, #limits do
    local limit = limits[i]
    if limit.wait == 0 and limit.gate == gates and not limit.twin then
      limit.used = limit.add(limit)
    end
  end
  for i = 1, plan.twins and #limits or 0 do
    if limits[i].twin then
      limits[i].used = limits[i].load(limits[i], k + i)
    end
  end
end

function operations.allow(plan, k)
  if check(plan.limits, k) then
    charge(plan, k)
  end
end

function operations.peek(plan, k)
  check(plan.limits, k)
end

function operations.charge(plan, k)
  check(plan.limits, k)
  for _, limit in ipairs(plan.limits) do
    if not limit.twin then
      limit.add(limit)
    end
  end
end

function operations.refund(plan, k)
  check(plan.limits, k)
  for _, limit in ipairs(plan.limits) do
    if not limit.receipt then -- a pause that comes with the refund, started anew
      limit.used, limit.life = 0, limit.span
      limit.add(limit)
    elseif limit.used > 0 then
      limit.remove(limit)
    end
  end
end

function operations.reset(plan, k)
  for i, limit in ipairs(plan.limits) do
    if not limit.twin then
      delete(KEYS[k + i])
    end
  end
end
