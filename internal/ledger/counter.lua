-- Window, Cooldown and Between: an integer that expires when its span ends.

local counter, store, find = {}, use('store'), string.find

local MAX_DEBT = 1e12

function counter.load(limit, k)
  local value, life = store.read(k)
  if value and not written[limit.key] and not find(value, '^[1-9]%d*$') then
    store.broken()
  end
  -- The key's own life is preferred, since FastForward moves it.
  limit.life = life > 0 and life <= (limit.longest or life) and life or limit.span
  return life > 0 and value + 0 or 0
end

function counter.drain(limit)
  return limit.life
end

function counter.add(limit)
  local key, used = limit.key, limit.used
  if used == 0 then
    store.put(key, limit.amount, limit.life)
    return limit.cost
  end
  used = call('INCRBY', key, used + limit.cost <= MAX_DEBT and limit.amount or store.int(math.max(MAX_DEBT - used, 0)))
  written[key] = used
  if used == limit.cost then -- miniredis's ClockTTL can end a key in mid-script
    call('PEXPIRE', key, store.int(limit.life))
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
    store.delete(limit.key)
  else
    written[limit.key] = call('DECRBY', limit.key, limit.amount)
  end
end

return counter
