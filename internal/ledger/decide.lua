-- The operations on a plan: a list of limits, whose keys follow KEYS[k].
-- A script is not rolled back, so each operation reads all before it writes.
--
-- An algorithm is a module of four functions of a limit, which keep what they
-- need to remember between calls in that limit's table:
--
--   load(limit, k)       reads KEYS[k], writes nothing, returns the units in use
--   drain(limit, level)  returns the time until no more than `level` are in use
--   add(limit)           charges limit.cost, returns the units in use
--   remove(limit)        takes back the charge that limit.receipt describes
--
-- The first write of `add` must be one that Redis refuses when it is out of
-- memory, so that a decision then fails before it has changed anything.

local decide, operations = {}, {}

local waits -- whether the last check found a limit that refuses, even a shadow

-- check loads every limit, and returns whether all the enforced ones admit.
local function check(limits, k)
  local admitted = true
  waits = false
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
    if wait > 0 then
      waits = true
      admitted = admitted and limit.shadow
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
      use('store').delete(KEYS[k + i])
    end
  end
end

-- A Between outside its span counts nothing.
local function nothing()
  return 0
end

-- bind finds the plan's operation, and each limit's algorithm.
local function bind(plan)
  for _, limit in ipairs(plan.limits) do
    local algorithm = limit.closed and {load = nothing, drain = nothing, add = nothing} or use(limit.algorithm or 'counter')
    limit.load, limit.drain, limit.add, limit.remove = algorithm.load, algorithm.drain, algorithm.add, algorithm.remove
  end
  plan.operation = operations[plan.op or 'allow'] or use('code')[plan.op]
  return plan.operation
end

local WAITS = -2

-- run carries out a job and adds its report to the reply. If any limit refuses,
-- that begins with WAITS and the wait of each. Then each has the units in use,
-- the time until it has more room and, if it is marked, the charge's mark. A
-- code adds two values. An operation that decides nothing reports one 0.
function decide.run(plan, k)
  local first, second = (plan.operation or bind(plan))(plan, k)
  local limits, reply, at = plan.limits, reply, progress.size
  if plan.silent then
    reply[at + 1], progress.size = 0, at + 1
    return
  end
  if waits then
    reply[at + 1] = WAITS
    for i = 1, #limits do
      reply[at + 1 + i] = limits[i].wait
    end
    at = at + 1 + #limits
  end
  for i = 1, #limits do
    local limit = limits[i]
    local used = limit.used < limit.n and limit.used or limit.n
    reply[at + 1] = used
    reply[at + 2] = used > 0 and limit.drain(limit, used - 1) or 0
    at = at + 2
    if limit.marked then
      at = at + 1
      reply[at] = limit.mark
    end
  end
  if plan.code then
    reply[at + 1], reply[at + 2] = first or 0, second or 0
    at = at + 2
  end
  progress.size = at
end

decide.check, decide.charge = check, charge
return decide
