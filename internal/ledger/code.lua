-- Verification codes. The code's key follows those of the plan's limits.
--
-- The value is "secret nonce tag attempts created ends": the name of the secret
-- that made the code, the nonce that its digits derive from, a keyed tag of
-- those digits, the wrong guesses it has left, and its birth and expiry.

local codes, store, decide = {}, use('store'), use('decide')
local check, charge = decide.check, decide.charge

local RIGHT, WRONG, MISSING = 1, 2, 3

-- liveCode returns the code at KEYS[k], if the caller has its secret.
local function liveCode(k, secrets)
  local value, life = store.read(k)
  if not value then
    return nil
  end
  local secret, nonce, tag, attempts, created, ends = string.match(value, '^(%S+) (%S+) (%S+) (%d+) (%d+) (%d+)$')
  if not secret then
    store.broken()
  end
  local at = store.time(ends + 0, life)
  if life > 0 and at < ends + 0 and secrets[secret] then
    return {secret = secret, nonce = nonce, tag = tag, attempts = attempts + 0, created = created + 0, ends = ends + 0}, at
  end
end

local function encode(code)
  return format('%s %s %s %d %d %d', code.secret, code.nonce, code.tag, code.attempts, code.created, code.ends)
end

-- issue stores plan.code, or renews a code that is young enough to be resent.
function codes.issue(plan, k)
  local fresh, own = plan.code, k + #plan.limits + 1
  local code, at = liveCode(own, fresh.tags)
  if not check(plan.limits, k) then
    return
  end
  if not code or at >= code.created + fresh.ttl then
    code = fresh
    at = now
    code.tag, code.created = fresh.tags[fresh.secret], now
  end
  code.ends = at + fresh.ttl
  store.put(KEYS[own], encode(code), fresh.ttl)
  charge(plan, k)
  return code.secret, code.nonce
end

-- verify compares the stored tag with that of the typed digits.
function codes.verify(plan, k)
  local tags, own = plan.code.tags, k + #plan.limits + 1
  local code = liveCode(own, tags)
  if not check(plan.limits, k) then
    return
  end
  charge(plan, k)
  if not code then
    return MISSING
  end

  -- Spend the attempt before comparing. A Redis that is out of memory would
  -- refuse to count wrong guesses, and yet delete the code for a right one.
  code.attempts = code.attempts - 1
  local key, value = KEYS[own], encode(code)
  call('SET', key, value, 'KEEPTTL')
  written[key] = value
  if tags[code.secret] == code.tag then
    store.delete(key)
    return RIGHT
  end
  charge(plan, k, true)
  if code.attempts <= 0 then
    store.delete(key)
  end
  return WRONG, code.attempts
end

return codes
