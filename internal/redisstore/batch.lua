-- The entry point: runs a batch of jobs, each with its own answer or error.
-- script.go replaces each `include` with the text of that file. An included file
-- lists at its top the outer variables that it only reads, and those that it writes.
-- A name such as Op.Allow is a constant of the Go code: constants.go puts its value here.
--
-- ARGV[1] holds doubles: a random number, and then runs of jobs that have the same
-- checks. A run is a header, and then the checks that job.lua reads.
-- The reply is the time in microseconds, and then each job's answer: an error
-- message, Answer.Stale, or its report.
--
-- Two more arguments are optional. The word "proxy" says that the first key only chooses a
-- proxy's shard. A number says that so many keys at the end are spent markers to delete.
-- A call with no other keys reads no clock, so the time in its reply is 0.
--
-- On a Cluster each job is a script call of its own, so whatever runs here
-- before the first job must be cheap: no function is made until it is needed.
--
-- Numbers are exact to 2^53. Times and spans are whole milliseconds.

local KEYS, call, input = KEYS, redis.call, ARGV[1]

local markers = ARGV[2]
if markers == 'proxy' then
  table.remove(KEYS, 1)
  markers = ARGV[3]
end
local keyCount = #KEYS -- of the jobs
if markers then
  keyCount = keyCount - markers
  pcall(call, 'DEL', unpack(KEYS, keyCount + 1)) -- if this fails, they expire
  if keyCount == 0 then
    return {0}
  end
end

local miniredis = rawget(_G, '_GOPHER_LUA_VERSION')
local decode
if miniredis then
  include 'miniredis'
else
  decode = struct.unpack
end

-- Every decision of a batch is made at this time.
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = (micros - micros % 1000) / 1000

-- One MGET serves the batch. Whoever writes a string key notes its new value
-- (false once deleted) for the jobs that follow.
local fetched = call('MGET', unpack(KEYS, 1, keyCount))
local written = {}

local reply = {micros, nil, nil, nil, nil, nil} -- with room for one job, so that it need not grow
local size = 1 -- the cells of the reply that are filled
local done = 0 -- the keys of the jobs that have run
local position = 9 -- in the input, of the next run
local counts = keyCount > 8 and {} -- counts repeat, so a large batch converts each text once
local runJob, muldiv, readDebt, addDebt -- made when first needed

while done < keyCount do
  -- The header, and the first four numbers of the first check for the short paths.
  local op, width, jobs, from, to, deadline, length, n, cost, span, extra = decode('<ddddddddddd', input, position)
  local checks = position + Size.Header -- in the input, of the run's first check
  local stop = done + jobs * width -- the run's last key; each job has `width` keys
  position = checks + length
  repeat
    local failure
    if now < from or now >= to then
      failure = Answer.Stale
    elseif now >= deadline and not miniredis then -- its caller has left; tests move miniredis's clock at will
      failure = Answer.Stale
    elseif op == Op.ShortWindows then
      include 'shortwindows'
    elseif op == Op.ShortBucket and not miniredis then
      include 'shortbucket'
    end
    if done == stop then
      break
    end

    if not failure then
      if not runJob then
        include 'job'
      end
      local ok, result = pcall(runJob, op, width, checks, done, size)
      if ok then
        size = result
      else
        failure = result
      end
    end
    if failure then
      size = size + 1
      if failure == Answer.Stale then
        reply[size] = Answer.Stale
      elseif type(failure) == 'table' and failure.err then
        reply[size] = failure.err
      else
        reply[size] = tostring(failure)
      end
    end
    done = done + width
  until done == stop
end

-- A job may have left unused cells. Redis stops at the first nil, but Dragonfly does not.
for spare = #reply, size + 1, -1 do
  reply[spare] = nil
end
if math.tointeger then -- a server on Lua 5.4 would return a double as a string
  for i = 1, size do
    local integer = math.type(reply[i]) and math.tointeger(reply[i])
    reply[i] = integer or reply[i]
  end
end
return reply
