-- Put before a script, this gives it a clock that the test moves. The time is
-- in the key "clock:now", and each key's expiry by that time in "clock:ends".
local real = redis.call
local frozen = tonumber(real('GET', 'clock:now'))

-- lasting notes a key's expiry, and returns a real life that outlasts the test.
-- It appends digits, so that Redis still judges how the number was written.
local function lasting(key, life)
  real('ZADD', 'clock:ends', string.format('%d', frozen + life), key)
  return life + 0 > 0 and life .. '00000' or life
end

local redis = {call = function(command, ...)
  local args = {...}
  if command == 'TIME' then
    return {string.format('%d', frozen / 1000), string.format('%d', frozen % 1000 * 1000)}
  elseif command == 'PEXPIRE' then
    args[2] = lasting(args[1], args[2])
  elseif command == 'SET' and args[3] == 'PX' then
    args[4] = lasting(args[1], args[4])
  end
  local reply = real(command, unpack(args))
  if command == 'PTTL' and reply >= 0 then
    return real('ZSCORE', 'clock:ends', args[1]) - frozen
  end
  return reply
end}
