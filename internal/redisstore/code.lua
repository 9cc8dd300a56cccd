-- Verification codes. The code's key follows those of the checks, and the job's
-- store.Code follows them in the input, as JSON.
--
-- The value is "secret nonce tag attempts created ends": the name of the secret
-- that made the code, the nonce that its digits derive from, a keyed tag of those
-- digits, the wrong guesses it has left, and when it was made and expires.
--
-- Reads: KEYS, afterChecks, broken, call, count, decode, input, miniredis, now, pay, put, read, test, timeOf.
-- Writes: withCode, and the entries of written.

-- liveCode returns the code at KEYS[k] and its time, if the caller has its secret.
local function liveCode(k, secrets)
  local value, ttl = read(k)
  if not value then
    return nil
  end
  local secret, nonce, tag, attempts, created, ends = string.match(value, '^(%S+) (%S+) (%S+) (%d+) (%d+) (%d+)$')
  if not secret then
    broken()
  end
  local code = {secret = secret, nonce = nonce, tag = tag, attempts = attempts + 0, created = created + 0, ends = ends + 0}
  local at = miniredis and timeOf(code.ends, ttl) or now
  local isLive = ttl > 0 and at < code.ends and code.attempts > 0
  if isLive and secrets[secret] then
    return code, at
  end
end

local function encode(code)
  return string.format('%s %s %s %d %d %d', code.secret, code.nonce, code.tag, code.attempts, code.created, code.ends)
end

-- issue stores the fresh code, or renews a live one that is young enough to be resent.
local function issue(key, code, at, fresh)
  if not code or at >= code.created + fresh.ttl then
    code = fresh
    at = now
    code.tag = fresh.tags[fresh.secret]
    code.created = now
  end
  code.ends = at + fresh.ttl
  put(key, encode(code), fresh.ttl)
  return code
end

local function spend(key, code, attempts)
  code.attempts = code.attempts - attempts
  local value = encode(code)
  call('SET', key, value, 'XX', 'KEEPTTL') -- XX, since on some servers a key can expire during a script
  written[key] = value
end

-- withCode carries out a job that has a code, and returns up to two values for the
-- report: from a peek the TTL and the attempts, from an issue the secret and the
-- nonce, and from a guess the verdict and the attempts.
function withCode(op, k)
  local length, first = decode('<d', input, afterChecks)
  local given = cjson.decode(string.sub(input, first, first + length - 1))
  local key = KEYS[k + count + 1]
  local code, at = liveCode(k + count + 1, given.tags)
  local admitted = test(k)
  if op == Op.PeekCode then
    return code and code.ends - at, code and code.attempts
  elseif not admitted then
    return
  elseif op == Op.Issue then
    code = issue(key, code, at, given)
    pay(k, Action.PayOnAdmission)
    return code.secret, code.nonce
  end

  pay(k, Action.PayOnAdmission)
  if not code then
    return Verdict.Missing
  end
  -- Spend the attempt before comparing. A Redis that is out of memory would
  -- refuse to count wrong guesses, and yet confirm a right one.
  spend(key, code, 1)
  if given.tags[code.secret] ~= code.tag then
    pay(k, Action.PayOnWrongGuess)
    if code.attempts == 0 then
      put(key, false, 0)
    end
    return Verdict.Wrong, code.attempts
  elseif op == Op.Verify then
    put(key, false, 0)
  else
    spend(key, code, -1)
  end
  return Verdict.Right
end
