-- Put before a script, this deletes a key just before a write that would keep its TTL.
local server = redis.call

local redis = {call = function(command, ...)
  local args = {...}
  if command == 'INCRBY' or command == 'DECRBY' or args[#args] == 'KEEPTTL' then
    server('DEL', args[1])
  end
  return server(command, ...)
end}
