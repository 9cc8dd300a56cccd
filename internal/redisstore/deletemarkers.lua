-- The job that deletes spent markers: see markers.go. Its report is 0.
--
-- Reads: KEYS, call, stop.
-- Writes: done, failure, size, and the entries of reply.

local ok, result = pcall(call, 'DEL', unpack(KEYS, done + 1, stop))
if ok then
  done = stop
  size = size + 1
  reply[size] = 0
else
  failure = result
end
