-- The entry point: runs a list of jobs, each with its own answer or error.
--
-- ARGV[1] is JSON: [plans, runs]. `plans` holds each distinct plan once, and
-- `runs` is pairs of a plan's index and how many jobs in a row follow it.
-- The reply is the time before and after the batch, then each job's answer:
-- an error message, or STALE, or DONE, or what `report` writes.

local STALE, DONE = -1, 0
local reply, size = {now, now}, 2

-- A Between outside its span counts nothing.
local function nothing()
  return 0
end
local closed = {load = nothing, drain = nothing, add = nothing, remove = nothing}

-- prepare works out what all the jobs of a plan have in common.
local function prepare(plan)
  for _, limit in ipairs(plan.limits) do
    local algorithm = algorithms[limit.algorithm]
    -- A barred limit refuses whatever its key holds, with that wait.
    limit.barred = limit.cost > limit.n and limit.span
    if limit.ends and now < limit.starts then
      algorithm, limit.barred = closed, limit.starts - now
      plan.stale = plan.stale or not limit.early
    elseif limit.ends and now >= limit.ends then
      algorithm, limit.barred = closed, limit.span
      plan.stale = plan.stale or not limit.late
    elseif limit.ends then
      limit.span = limit.ends - now
    end
    limit.load, limit.drain, limit.add, limit.remove = algorithm.load, algorithm.drain, algorithm.add, algorithm.remove
  end
end

-- report writes each limit's wait, units in use and time until it has more
-- room; for a dated limit, when it was charged; and for a code, two values.
local function report(plan, first, second)
  local limits, at = plan.limits, size
  for i = 1, #limits do
    local limit = limits[i]
    local used = limit.used
    if used > limit.n then
      used = limit.n
    end
    reply[at + 1] = limit.wait
    reply[at + 2] = used
    reply[at + 3] = used > 0 and limit.drain(limit, used - 1) or 0
    at = at + 3
    if limit.dated then
      at = at + 1
      reply[at] = limit.at - now
    end
  end
  if plan.code then
    reply[at + 1], reply[at + 2] = first or 0, second or 0
    at = at + 2
  end
  size = at
end

local function answer(value)
  size = size + 1
  reply[size] = value
  while reply[size + 1] do -- what a report that failed has left
    reply[#reply] = nil
  end
end

local function run(plan, k)
  if plan.stale then
    answer(STALE)
  elseif plan.reports then
    report(plan, operations[plan.op](plan, k))
  else
    operations[plan.op](plan, k)
    answer(DONE)
  end
end

local input = cjson.decode(ARGV[1])
local plans, runs, k = input[1], input[2], 0
for _, plan in ipairs(plans) do
  prepare(plan)
end
for i = 1, #runs, 2 do
  local plan = plans[runs[i]]
  local keys = #plan.limits + (plan.code and 1 or 0)
  for _ = 1, runs[i + 1] do
    local ok, failure = pcall(run, plan, k)
    if not ok then
      answer(type(failure) == 'table' and failure.err or tostring(failure))
    end
    k = k + keys
  end
end
reply[2] = clock()
return reply
