-- Backoff: one unit is in use during the wait. check.extra is the number of waits.
--
-- The value is "steps until mark": the admissions that count, the end of the wait,
-- and a mark that starts at random and grows by 1 with each admission. The key
-- expires one span after the wait.
--
-- A receipt has the mark. Its detail is the end of the wait before its own.
--
-- Reads: broken, decode, input, miniredis, newMark, now, put, read, timeOf.
-- Writes: nothing.

local function load(check, k)
  local value, ttl = read(k)
  check.at = now
  check.steps, check.ends = 0, now
  check.mark, check.detail = newMark(k), 0
  if not value then
    return 0
  end
  local steps, ends, mark = string.match(value, '^([1-9]%d*) (%d+) (%d+)$')
  if not steps then
    broken()
  end
  ends = ends + 0
  local at = miniredis and timeOf(ends + check.span, ttl) or now
  if ttl <= 0 or ends + check.span <= at then
    return 0
  end
  check.at = at
  check.steps, check.ends = steps + 0, ends
  check.mark = mark + 0
  return ends > at and 1 or 0
end

local function timeUntil(check)
  return check.ends - check.at
end

local function save(check, steps, ends, mark)
  check.steps, check.ends = steps, ends
  check.mark = mark % 2 ^ 52
  local ttl = steps > 0 and ends + check.span - check.at or 0
  put(check.key, string.format('%d %d %d', steps, ends, check.mark), ttl)
end

local function add(check)
  local index = math.min(check.steps, check.extra - 1) -- the last wait repeats
  local wait = decode('<d', input, check.more + 8 * index)
  check.detail = check.ends
  save(check, check.steps + 1, math.max(check.ends, check.at + wait), check.mark + 1)
  return check.ends > check.at and 1 or 0
end

local function remove(check, receipt)
  local later = (check.mark - receipt.mark) % 2 ^ 52 -- the admissions since
  if check.steps == 0 or later > 2 ^ 30 then -- it has started again
    return
  end
  if later == 0 then
    save(check, check.steps - 1, receipt.detail, check.mark - 1)
  else
    save(check, check.steps - 1, check.ends, check.mark)
  end
end

return {load = load, timeUntil = timeUntil, add = add, remove = remove, cells = Cells.Backoff}
