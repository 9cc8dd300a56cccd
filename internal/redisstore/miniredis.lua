-- miniredis has no `struct`, so this is struct.unpack for little-endian doubles.
--
-- Its Lua has other faults, which all the files avoid:
-- * It gets `a, b = b, a` wrong, so no assignment to several existing locals reads one of them.
-- * After an error, a function gets its own copy of a local of batch.lua. So
--   functions use only those locals of batch.lua that never change.
-- * It grows an array to any integer index, so no table is indexed by an amount.
--
-- Reads: nothing.
-- Writes: decode.

function decode(layout, text, first)
  local values = {}
  for i = 1, #layout - 1 do
    local a, b, c, d, e, f, g, h = string.byte(text, first, first + 7)
    local exponent = h % 128 * 16 + math.floor(g / 16)
    local fraction = a + 256 * (b + 256 * (c + 256 * (d + 256 * (e + 256 * (f + 256 * (g % 16))))))
    local sign = h < 128 and 1 or -1
    if exponent == 0 then
      values[i] = 0
    else
      values[i] = sign * (2 ^ 52 + fraction) * 2 ^ (exponent - 1075)
    end
    first = first + 8
  end
  values[#layout] = first
  return unpack(values)
end
