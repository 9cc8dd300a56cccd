-- The short way for the commonest job: every limit is a running counter with
-- room, so there is nothing to decide. Anything else is left to decide.lua.

local direct, find = {}, string.find

-- allow charges the job and reports it after reply[at], and returns where the
-- report ends. Or it writes no key, and returns nothing.
function direct.allow(limits, k, reply, at)
  local last = at
  for i = 1, #limits do
    local limit, key = limits[i], KEYS[k + i]
    local used = written[key]
    if used == nil then
      used = fetched[k + i]
      used = used and find(used, '^[1-9]%d*$') and used
    end
    if not used or used + limit.cost > limit.n or limit.barred then
      return
    end
    local life = call('PTTL', key)
    -- miniredis's ClockTTL can end a key in mid-script; counter.add allows for that.
    if life < 1000 or life > (limit.longest or life) then
      return
    end
    reply[last + 1], reply[last + 2], reply[last + 3] = 0, 0, life
    last = last + 3
  end
  for i = 1, #limits do
    local key = KEYS[k + i]
    local used = call('INCRBY', key, limits[i].amount)
    written[key], reply[at + 3 * i - 1] = used, used
  end
  return last
end

return direct
