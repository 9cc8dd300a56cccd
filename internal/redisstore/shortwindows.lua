-- The short path for the commonest job: every check is a fixed window with room,
-- so there is nothing to decide. encode.go lists the checks that may come here. It
-- stops at the first job that is not like that, having written nothing for it, and
-- leaves that job to job.lua.
--
-- One loop reads the keys of all the jobs. At the last key of each job, an inner
-- loop writes that job's keys. Until then, the two cells of a key in the reply hold
-- its cost and its TTL.
--
-- Reads: KEYS, call, checks, cost, decode, extra, fetched, input, keyCount,
-- n, now, span, stop, width.
-- Writes: done, failure, size, and the entries of counts, reply and written.

local base = size - 2 * done -- KEYS[k] is reported in the two cells that end at base + 2 * k

for k = done + 1, stop do
  local n, cost, span, ends = n, cost, span, extra -- batch.lua has read the first check
  if k > done + 1 then
    n, cost, span, ends = decode('<dddd', input, checks + 64 * (k - done - 1))
  end
  local key = KEYS[k]
  local last = k == done + width

  -- Read the count. It is 0 if the key is missing or holds something else.
  local used = written[key]
  if used then
    used = used + 0
  elseif used == nil and fetched[k] then -- false would mean that it was deleted
    local text = fetched[k]
    if counts then
      used = counts[text]
      if not used then
        used = string.find(text, '^[1-9]%d*$') and text + 0
        counts[text] = used
      end
    elseif last or string.find(text, '^[1-9]%d*$') then -- the last key is written first, so INCRBY checks its text
      used = tonumber(text)
    end
  end
  used = used or 0
  if used + cost > n then
    break
  end

  local ttl = call('PTTL', key)
  if ends > 0 then -- a Between: see counter.lua
    if now >= ends or now < ends - span then -- it is closed
      break
    end
    span = ends - now
    if ttl > span + 1000 then -- it was left behind by the clock
      break
    end
  end
  if ttl == -2 then
    ttl = -span -- a negative TTL marks a key to create
  elseif used < 1 or ttl < 1 then -- it is broken, or counts as expired
    break
  end

  local cell = base + 2 * k
  if not last then
    reply[cell - 1] = cost
    reply[cell] = ttl
  else
    -- The whole job has room. Write its keys, from the last to the first.
    for at = k, done + 1, -1 do
      if at < k then
        cell = cell - 2
        key = KEYS[at]
        cost = reply[cell - 1]
        ttl = reply[cell]
      end
      local amount = cost == 1 and '1' or string.format('%d', cost)
      local ok, result
      if ttl > 0 then
        ok, result = pcall(call, 'INCRBY', key, amount)
        used = result
        if used == cost then -- the key has just expired: see counter.lua
          ok, result = pcall(call, 'PEXPIRE', key, string.format('%d', ttl))
        end
      else
        ttl = -ttl
        ok, result = pcall(call, 'SET', key, amount, 'PX', string.format('%d', ttl))
        used = cost
      end
      if not ok then
        failure = result
        break
      end
      if k < keyCount then -- a later job may have the same key
        written[key] = used
      end
      reply[cell - 1] = used
      reply[cell] = ttl
    end
    if failure then
      break
    end
    done = k
  end
end
size = base + 2 * done
