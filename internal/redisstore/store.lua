-- Reading and writing keys.
--
-- Reads: KEYS, call, fetched.
-- Writes: int, broken, read, put, expire, and the entries of written.

local format = string.format

-- int returns n in decimal. Left to itself, Redis may round n or write 1e+09.
function int(n)
  return format('%d', n)
end

function broken()
  error('WRONGTYPE the key holds something else')
end

-- read returns the string at KEYS[k], or false, and its TTL. A TTL of 0 or less
-- means that the key counts as expired: it is at its last instant, or has no TTL.
function read(k)
  local key = KEYS[k]
  local ttl = call('PTTL', key)
  if ttl == -2 then
    return false, ttl
  end
  local value = written[key] or fetched[k]
  if not value then -- MGET passes over a key of another type, but PTTL has just found it
    broken()
  end
  return value, ttl
end

-- put writes a string, or deletes the key if the TTL has run out.
function put(key, value, ttl)
  if ttl > 0 then
    call('SET', key, value, 'PX', format('%d', ttl))
    written[key] = value
  else
    call('DEL', key)
    written[key] = false
  end
end

-- expire sets the TTL of a list or set. If that is denied, it deletes a key that
-- had no TTL before, so that no key is left without one.
function expire(key, ttl, before)
  local ok, failure = pcall(call, 'PEXPIRE', key, format('%d', ttl))
  if not ok then
    if before < 0 then
      call('DEL', key)
    end
    error(failure, 0)
  end
end
