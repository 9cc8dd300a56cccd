-- The general path: runs one job, whose keys follow KEYS[done]. A script is not
-- rolled back, so each operation reads everything before it writes.
--
-- An algorithm is four functions of a check. They keep what they need to remember
-- between calls in that check's table:
--
--   load(check, k)           reads KEYS[k], writes nothing, returns the units in use
--   timeUntil(check, level)  returns the time until no more than `level` are in use
--   add(check)               charges check.cost, returns the units in use
--   remove(check, receipt)   gives back check.cost units of the receipt's charge
--
-- Its `cells` says how many of check.mark, check.detail and check.at a receipt
-- needs. The first write of `add` must be one that Redis refuses when it is out of
-- memory, so that a decision then fails before it has changed anything. No function
-- may touch a key that it has deleted or emptied: that fails while its hash slot migrates.
--
-- Reads: KEYS, call, decode, fetched, input, micros, miniredis, now.
-- Writes: runJob, and the entries of reply and written.

local int, broken, read, put, expire
include 'store'

-- Marks are numbers modulo 2^52. This returns a random one for KEYS[k].
local function newMark(k)
  return (decode('<d', input, 1) + k * 2 ^ 40) % 2 ^ 52
end

-- Under miniredis's FastForward only TTLs move. There, the time for a key that
-- was set to expire at `ends` is `ends` less its TTL.
local timeOf = miniredis and function(ends, ttl)
  return math.max(ends - ttl, now)
end

local function newAlgorithm(kind)
  if kind == Kind.Bucket then
    include 'bucket'
  elseif kind == Kind.Sliding then
    include 'sliding'
  elseif kind == Kind.Slots then
    include 'slots'
  elseif kind == Kind.Backoff then
    include 'backoff'
  else
    include 'counter'
  end
end

local algorithms = {} -- by kind

-- The run that was last prepared.
local prepared -- where it begins in the input
local list, count = {}, 0 -- its checks
local sharing = false -- whether any of them shares its key
local forecast = false -- whether it asks when each cost fits again
local afterChecks -- where its code or its records begin in the input

-- prepare reads the checks of a run.
local function prepare(first, total)
  prepared = first
  count = total
  sharing = false
  for i = 1, total do
    local n, cost, span, extra, kind, action, flags, length, more = decode('<dddddddd', input, first)
    local algorithm = algorithms[kind] or newAlgorithm(kind)
    algorithms[kind] = algorithm
    -- Naming every field here lets Lua size the table once.
    local check = list[i] or {
      algorithm = false, n = 0, cost = 0, span = 0, extra = 0, action = 0, shadow = false, sharesKey = false, more = 0,
      early = 0, hasTombstone = false, forcedWait = false, closed = false, key = false, used = 0, wait = 0, ttl = 0, at = 0, mark = 0, detail = 0,
    }
    list[i] = check
    check.algorithm = algorithm
    check.n, check.span = n, span
    check.cost, check.action = cost, action
    check.extra = extra
    check.more = more -- where its waits begin in the input
    check.early = length > 0 and kind == Kind.Bucket and decode('<d', input, more) or 0 -- the longest wait with which it admits
    check.shadow = flags % (2 * Flag.Shadow) >= Flag.Shadow
    check.sharesKey = flags % (2 * Flag.SharesKey) >= Flag.SharesKey
    check.hasTombstone = flags % (2 * Flag.HasTombstone) >= Flag.HasTombstone

    -- A check with a forced wait refuses whatever its key holds. A Between is
    -- closed outside its span, whose end is `extra`.
    local notBegun = kind == Kind.Between and now < extra - span
    local over = kind == Kind.Between and now >= extra
    check.closed = notBegun or over
    if notBegun then
      check.forcedWait = extra - span - now
    elseif over or cost > n then
      check.forcedWait = span
    else
      check.forcedWait = false
    end
    sharing = sharing or check.sharesKey
    forecast = flags >= Flag.Forecast
    first = more + length
  end
  afterChecks = first
end

local waits -- whether the last test found a check with a wait, even a shadow

-- test loads every check, and returns whether all the enforced ones admit.
local function test(k)
  local admitted = true
  waits = false
  for i = 1, count do
    local check = list[i]
    check.key = KEYS[k + i]
    local used = check.algorithm.load(check, k + i)
    check.used = used
    local wait = check.forcedWait
    if not wait then
      local room = check.n - check.cost
      wait = used > room and check.algorithm.timeUntil(check, room) or 0
    end
    check.wait = wait
    if wait > 0 then
      waits = true
      admitted = admitted and (check.shadow or wait <= check.early)
    end
  end
  return admitted
end

-- pay charges the checks that admit and have the action. A check that shares its
-- key is paid for by another, and reads the key again.
local function pay(k, action)
  for i = 1, count do
    local check = list[i]
    if check.wait <= check.early and check.action == action and not check.sharesKey then
      check.used = check.algorithm.add(check)
    end
  end
  if not sharing then
    return
  end
  for i = 1, count do
    local check = list[i]
    if check.sharesKey then
      check.used = check.algorithm.load(check, k + i)
    end
  end
end

local update, withCode

-- report adds the state of the checks to the reply after cell `at`, and returns the
-- last cell. If any check has a wait, it begins with Answer.Waits and the wait of each. Then
-- each check has the units in use, the time until it has more room, with a forecast
-- the time until its cost fits again, and the cells of its receipt.
local function report(at)
  local reply = reply
  if waits then
    reply[at + 1] = Answer.Waits
    for i = 1, count do
      reply[at + 1 + i] = list[i].wait
    end
    at = at + 1 + count
  end
  for i = 1, count do
    local check = list[i]
    local algorithm = check.algorithm
    local used, n = check.used, check.n
    local shown = used < n and used or n
    reply[at + 1] = shown
    reply[at + 2] = shown > 0 and algorithm.timeUntil(check, shown - 1) or 0
    at = at + 2
    if forecast then
      local room = n - check.cost
      local isFull = not check.forcedWait and used > room
      at = at + 1
      reply[at] = isFull and algorithm.timeUntil(check, room) or 0
    end
    local cells = algorithm.cells
    if cells > 0 then -- the next check writes over those that are not needed
      reply[at + 1] = check.mark
      reply[at + 2] = check.detail
      reply[at + 3] = check.at - now
      at = at + cells
    end
  end
  return at
end

-- runJob carries out the job whose checks begin at `first` in the input, and whose
-- keys follow KEYS[k]. It adds the job's report to the reply after cell `at`, and
-- returns the last cell. A code adds two values to it. update.lua has its own report.
function runJob(op, width, first, k, at)
  if op == Op.ShortWindows or op == Op.ShortBucket then -- the short path has left this job
    op = Op.Allow
  end
  if op == Op.Update then
    if not update then
      include 'update'
    end
    reply[at + 1] = update(first, k)
    return at + 1
  end
  if first ~= prepared then
    local hasCode = op ~= Op.Allow and op ~= Op.Peek
    prepare(first, hasCode and width - 1 or width)
  end

  if op == Op.Allow then
    if test(k) then
      pay(k, Action.PayOnAdmission)
    end
    return report(at)
  elseif op == Op.Peek then
    test(k)
    return report(at)
  end

  if not withCode then
    include 'code'
  end
  local firstValue, secondValue = withCode(op, k)
  at = report(at)
  reply[at + 1] = firstValue or 0
  reply[at + 2] = secondValue or 0
  return at + 2
end
