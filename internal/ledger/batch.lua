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
    plan.direct = plan.direct and not limit.barred
  end
  return plan
end

for run = 2, #input, 2 do
  local plan = type(input[run]) == 'number' and input[input[run]] or prepare(input[run])
  local width = #plan.limits + (plan.code and 1 or 0)
  local stop = progress.done + width * input[run + 1]
  local direct, general = plan.direct and use('direct').allow, nil
  while progress.done < stop do
    local ok, failure = true, nil
    if direct then
      ok, failure = pcall(direct, plan.limits, stop)
      if progress.done == stop then
        break
      end
    end
    if ok and not plan.stale then
      general = general or use('decide').run
      ok, failure = pcall(general, plan, progress.done)
    end
    if plan.stale or not ok then
      progress.size = progress.size + 1
      reply[progress.size] = ok and STALE or type(failure) == 'table' and failure.err or tostring(failure)
    end
    progress.done = progress.done + width
  end
end
for i = #reply, progress.size + 1, -1 do -- what a job that failed has left
  reply[i] = nil
end
return reply
