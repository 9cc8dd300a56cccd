-- Put before a script, this gives it a clock that the test moves. The time is
-- in the key "clock:now", and each key's expiry by that time in "clock:ends".
-- Every command still reaches Redis as the script wrote it.
local real = redis.call
local frozen = tonumber(real('GET', 'clock:now'))

local function expires(key, life)
  if real('PEXPIRE', key, 86400000) == 1 then
    real('ZADD', 'clock:ends', string.format('%d', frozen + life), key)
  end
end

local redis = {call = function(command, key, ...)
  if command == 'TIME' then
    return {string.format('%d', frozen / 1000), string.format('%d', frozen % 1000 * 1000)}
  end
  local reply, args = real(command, key, ...), {...}
  if command == 'PTTL' and reply >= 0 then
    return real('ZSCORE', 'clock:ends', key) - frozen
  elseif command == 'PEXPIRE' then
    expires(key, args[1])
  elseif command == 'SET' and args[2] == 'PX' then
    expires(key, args[3])
  end
  return reply
end}
