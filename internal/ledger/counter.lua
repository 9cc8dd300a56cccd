-- Window, Cooldown and Between: an integer that expires when its span ends.

local counter = {}
algorithms.counter = counter

local MAX_DEBT = 1e12

function counter.load(limit, k)
  local value, life = read(k)
  if value and not find(value, '^[1-9]%d*$') then
    broken()
  end
  -- A Between's span is what is left of it. The key's own life is preferred,
  -- which FastForward moves, unless the clock has plainly left it behind.
  if life <= 0 or (limit.ends and life > limit.span + 1000) then
    limit.life = limit.span
  else
    limit.life = life
  end
  return life > 0 and value + 0 or 0
end

function counter.drain(limit)
  return limit.life
end

function counter.add(limit)
  local key, used, cost = limit.key, limit.used, limit.cost
  if used == 0 then
    put(key, int(cost), limit.life)
    return cost
  end
  if used + cost > MAX_DEBT then
    cost = max(MAX_DEBT - used, 0)
  end
  used = call('INCRBY', key, int(cost))
  written[key] = int(used)
  if used == cost then -- miniredis's ClockTTL can end a key in mid-script
    call('PEXPIRE', key, int(limit.life))
  end
  return used
end

-- An integer has no room for an identity, so a window is known by its end.
local function sameWindow(limit, receipt)
  local ends = receipt.at + receipt.life
  -- Before Redis 7.2 the clock moves during a script, by receipt.slack. On a
  -- miniredis left alone it moves while the key's life stands still.
  local slack = limit.life == receipt.life and receipt.age or receipt.slack
  return now < ends and now + limit.life <= ends + slack
end

function counter.remove(limit)
  if not limit.ends and not sameWindow(limit, limit.receipt) then
    return
  end
  if limit.used <= limit.cost then
    delete(limit.key)
  else
    written[limit.key] = int(call('DECRBY', limit.key, int(limit.cost)))
  end
end
