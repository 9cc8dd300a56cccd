-- Put in place of a script, this makes Redis return that script's table as Dragonfly
-- does. Redis ends a table at its first nil. Dragonfly takes the table's length,
-- which Lua may give as its highest index, and returns a nil as a cell.
local reply = (function()
SCRIPT
end)()

local length = 0
for index in pairs(reply) do
  length = math.max(length, index)
end
for index = 1, length do
  reply[index] = reply[index] or false
end
return reply
