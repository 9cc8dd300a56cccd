-- What the other files share. script.go puts this first and batch.lua last.
-- Each file in between is a module, which runs only if `use` asks for it.
--
-- Numbers are doubles, exact to 2^53. Times and spans are whole milliseconds.
-- Assign existing locals one at a time: miniredis gets `a, b = b, a` wrong.
-- Share no changing local with a module: after an error, miniredis splits it in two.
-- Never index a table by a time or amount: miniredis makes an array that long.

local KEYS, call, format = KEYS, redis.call, string.format

local modules, build = {}, nil -- script.go writes build(name) around the files
local function use(name)
  modules[name] = modules[name] or build(name)
  return modules[name]
end

-- Every decision of a batch is made at this time.
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A random number, then the jobs: see batch.lua.
local input = cjson.decode(ARGV[1])

-- The jobs so far have dealt with `done` keys, and filled `size` cells of the reply.
local reply, progress = {now, 0, 0, 0}, {done = 0, size = 1}

-- One MGET serves the batch. Whoever writes a string key notes its new value
-- (false once deleted) for the decisions that follow.
local fetched, written = call('MGET', unpack(KEYS)), {}
