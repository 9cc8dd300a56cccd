-- What the other files share. script.go joins them all into one script.
--
-- Numbers are doubles, exact to 2^53. Times and spans are whole milliseconds.
-- Assign existing locals one at a time: miniredis gets `a, b = b, a` wrong.
-- Never index a table by a time or amount: miniredis makes an array that long.

local call, floor, min, max = redis.call, math.floor, math.min, math.max
local find, match, format = string.find, string.match, string.format

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + floor(time[2] / 1000)
end

-- Every decision of a batch is made at this time.
local now = clock()

-- int returns n in decimal. Left to itself, Redis may round n or write 1e+09.
local function int(n)
  return format('%d', n)
end

local function broken()
  error('WRONGTYPE the key holds something else')
end

-- One MGET serves the batch. Whoever writes a string key notes its new value
-- (false once deleted) for the decisions that follow.
local fetched = call('MGET', unpack(KEYS))
local written = {}

-- read returns the string at KEYS[k], or false, and its remaining life. A life
-- of 0 or less means lapsed: a key at its last instant, or one with no expiry.
local function read(k)
  local key = KEYS[k]
  local value, life = written[key], call('PTTL', key)
  if life == -2 then
    return false, life
  end
  -- MGET passes over a key of another type, but PTTL has just found it.
  return value or fetched[k] or broken(), life
end

local function put(key, value, life)
  call('SET', key, value, 'PX', int(life))
  written[key] = value
end

local function delete(key)
  call('DEL', key)
  written[key] = false
end

-- keyTime is the time for a key that was set to expire at `ends`. On Redis that
-- is `now`. Under miniredis's FastForward, only the key's life has moved.
local function keyTime(ends, life)
  return max(now, ends - life)
end

-- An algorithm is four functions of a limit, which keep what they need to
-- remember between calls in that limit's table:
--
--   load(limit, k)       reads KEYS[k], writes nothing, returns the units in use
--   drain(limit, level)  returns the time until no more than `level` are in use
--   add(limit)           charges limit.cost, returns the units in use
--   remove(limit)        takes back the charge that limit.receipt describes
--
-- The first write of `add` must be one that Redis refuses when it is out of
-- memory, so that a decision then fails before it has changed anything.
local algorithms = {}
