-- The entry point: runs a list of jobs, each with its own answer or error.
--
-- ARGV[1] is JSON: a random number, then each plan and how many jobs in a row
-- follow it. A plan that comes again is given as the index where it stood first.
-- The reply is Redis's time, then each job's answer: an error message, or
-- STALE, or its report.

local STALE = -1

-- prepare works out what all the jobs of a plan have in common. A barred limit
-- refuses whatever its key holds, with that wait.
local function prepare(plan)
  for i = 1, #plan.limits do
    local limit = plan.limits[i]
    limit.cost = limit.amount + 0
    if limit.cost > limit.n then
      limit.barred = limit.span
    end
    if limit.ends and now < limit.starts then
      limit.closed, limit.barred = true, limit.starts - now
      plan.stale = plan.stale or not limit.early
    elseif limit.ends and now >= limit.ends then
      limit.closed, limit.barred = true, limit.span
      plan.stale = plan.stale or not limit.late
    elseif limit.ends then
      -- A key that would live much longer has been left behind by the clock.
      limit.span, limit.longest = limit.ends - now, limit.ends - now + 1000
    end
  end
  return plan
end

local reply, size, k = {now, 0, 0, 0}, 1, 0
for run = 2, #input, 2 do
  local plan = type(input[run]) == 'number' and input[input[run]] or prepare(input[run])
  local limits, direct, general = plan.limits, plan.direct and use('direct').allow, nil
  for _ = 1, input[run + 1] do
    local ok, last = true, nil
    if plan.stale then
      last = size + 1
      reply[last] = STALE
    elseif direct then
      ok, last = pcall(direct, limits, k, reply, size)
    end
    if ok and not last then
      general = general or use('decide').run
      ok, last = pcall(general, plan, k, reply, size)
    end
    if ok then
      size = last
    else
      size = size + 1
      reply[size] = type(last) == 'table' and last.err or tostring(last)
    end
    k = k + #limits + (plan.code and 1 or 0)
  end
end
for i = #reply, size + 1, -1 do -- what a job that failed has left
  reply[i] = nil
end
return reply
