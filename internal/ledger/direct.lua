-- The short way for the commonest job: every limit is a running counter with
-- room, so there is nothing to decide. Anything else is left to decide.lua.

local direct = {}

-- Counts repeat, so each text is checked once.
local counts = {}
local function count(text)
  counts[text] = string.find(text, '^[1-9]%d*$') and text + 0
  return counts[text]
end

-- allow charges and reports jobs until the keys up to KEYS[stop] are done, or
-- it meets a job that is not of its kind, for which it has written nothing.
function direct.allow(limits, stop)
  local KEYS, call, fetched, written, reply = KEYS, call, fetched, written, reply
  local width = #limits
  for k = progress.done, stop - 1, width do
    local size = progress.size
    for i = 1, width do
      local limit, key = limits[i], KEYS[k + i]
      local used = written[key]
      if used == nil then
        used = fetched[k + i]
        used = used and (counts[used] or count(used))
      end
      if not used or used + limit.cost > limit.n then
        return
      end
      local life = call('PTTL', key)
      -- miniredis's ClockTTL can end a key in mid-script; counter.add allows for that.
      if life < 1000 or life > (limit.longest or life) then
        return
      end
      reply[size + 2 * i - 1], reply[size + 2 * i] = 0, life
    end
    for i = 1, width do
      local key = KEYS[k + i]
      local used = call('INCRBY', key, limits[i].amount)
      written[key], reply[size + 2 * i - 1] = used, used
    end
    progress.done, progress.size = k + width, size + 2 * width
  end
end

return direct
