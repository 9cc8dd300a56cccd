-- Reading and writing keys.

local store = {}

-- int returns n in decimal. Left to itself, Redis may round n or write 1e+09.
function store.int(n)
  return format('%d', n)
end

function store.broken()
  error('WRONGTYPE the key holds something else')
end

-- read returns the string at KEYS[k], or false, and its remaining life. A life
-- of 0 or less means lapsed: a key at its last instant, or one with no expiry.
function store.read(k)
  local key = KEYS[k]
  local life = call('PTTL', key)
  if life == -2 then
    return false, life
  end
  -- MGET passes over a key of another type, but PTTL has just found it.
  return written[key] or fetched[k] or store.broken(), life
end

function store.put(key, value, life)
  call('SET', key, value, 'PX', format('%d', life))
  written[key] = value
end

function store.delete(key)
  call('DEL', key)
  written[key] = false
end

-- time is the time for a key that was set to expire at `ends`. On Redis that is
-- `now`. Under miniredis's FastForward, only the key's life has moved.
function store.time(ends, life)
  return ends - life > now and ends - life or now
end

return store
