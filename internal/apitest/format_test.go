package apitest

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

// These tests pin storage format 1, which every release must read. Never edit
// their literals. The clock stands at noon, which is 1768478400000.

type record struct {
	key  string
	life time.Duration
	text string   // of a string
	list []string // or of a list
}

func (r record) load(t *testing.T, pool *redis.Pool) {
	if r.list == nil {
		do(t, pool, "SET", r.key, r.text)
	} else {
		do(t, pool, "RPUSH", redis.Args{r.key}.AddFlat(r.list)...)
	}
	do(t, pool, "EVAL", "redis.call('PEXPIRE', KEYS[1], ARGV[1])", 1, r.key, r.life.Milliseconds())
}

func TestFormat1LimitsAreRead(t *testing.T) {
	const subject = "a}%b{"
	onBoth(t, noon, func(t *testing.T, s store) {
		for _, c := range []struct {
			limit Limit
			record
			remaining int
			refill    time.Duration
		}{
			{Window(10, hour), record{"w3600000", minute, "7", nil}, 3, minute},
			{Window(10, hour).Shadow(), record{"shadow.w3600000", minute, "2", nil}, 8, minute},
			{Cooldown(minute), record{"c60000", 15 * second, "1", nil}, 0, 15 * second},
			{Daily(10, shanghai), record{"p1768406400000+86400000", 4 * hour, "4", nil}, 6, 4 * hour},
			{Monthly(10, time.UTC), record{"p1767225600000+2678400000", 396 * hour, "5", nil}, 5, 396 * hour},
			{Between(10, noon, noon.Add(hour)), record{"p1768478400000+3600000", hour, "12", nil}, 0, hour},
			{Sliding(10, minute), record{"s60000", 59 * second, "", []string{"1768478340000", "1768478350000", "1768478399000", "1768478399000"}}, 7, 10 * second},
			// Five units, taken half a second ago.
			{Bucket(3, second, 10), record{"b1000", 1167 * ms, "1666 2 1768478401167 3 12345", nil}, 6, 167 * ms},
		} {
			c.key = "rl:{sms:a%7D%25b{}:" + c.key
			c.load(t, s.Pool())
			status := peek(t, build(t, s.Pool(), "sms", Policy{c.limit}), subject).Rules[0]
			assert.Equal(t, c.remaining, status.Remaining, c.key)
			assert.Equal(t, c.refill, status.RefillAfter, c.key)
		}
	})
}

func TestFormat1CodesAreRead(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		for _, r := range []record{
			{"code.UJ0YfiAJg6o6z_jNwnYN0bJ0", 4 * minute, "jwxnaVeY ABCDEFGHIJKLMNOPQRSTUVWXYZ Rl-fgWZscSXwxrdtpO18hK59 3 1768478340000 1768478640000", nil},
			{"hold.c5000", second, "1", nil},
			{"send.c60000", 2 * second, "1", nil},
			{"guess.s86400000", 3 * second, "", []string{"1768392003000", "1768392003000"}},
		} {
			r.key = "rl:{codes:alice}:" + r.key
			r.load(t, s.Pool())
		}
		codes := buildCodes(t, s.Pool(), CodesConfig{Sends: Policy{Cooldown(minute)}, Guesses: Policy{Sliding(2, day)}})
		_, err := codes.Issue(ctx, login)
		waits := map[string]time.Duration{}
		for _, status := range refusal(t, err).Rules {
			waits[status.Rule] = status.RetryAfter
		}
		assert.Equal(t, map[string]time.Duration{"refund": second, "cooldown": 2 * second, "sliding": 3 * second}, waits)

		s.Advance(3 * second)
		assert.Equal(t, 2, attemptsLeft(t, codes.Verify(ctx, login, "000000")))
		assert.Equal(t, "827331", issue(t, codes, login).Digits())
		require.NoError(t, codes.Verify(ctx, login, "827331"))
	})
}

func TestFormat1SlotsBackoffsAndBlocksAreRead(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		record{"rl:{api:alice}:block", 7 * second, "1", nil}.load(t, s.Pool())
		// Two steps were taken, and the wait ends in 20 seconds.
		record{"rl:{api:alice}:backoff3600000", hour + 20*second, "2 1768478420000 4503599627370495", nil}.load(t, s.Pool())
		do(t, s.Pool(), "ZADD", "rl:{api:alice}:slots", "1768478400000", "11", "1768478405000", "12", "1768478430000", "13")
		do(t, s.Pool(), "EVAL", "redis.call('PEXPIRE', KEYS[1], 30000)", 1, "rl:{api:alice}:slots")

		l := build(t, s.Pool(), "api", Policy{Blocklist(), Backoff(hour, second, minute, day), Concurrent(2, minute)})
		var waits []time.Duration
		for _, status := range peek(t, l, "alice").Rules {
			waits = append(waits, status.RetryAfter)
		}
		assert.Equal(t, []time.Duration{7 * second, 20 * second, 5 * second}, waits)
		s.Advance(20 * second)
		res := allow(t, l, "alice")
		assert.Equal(t, day, res.RefillAfter)
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{1, 1}, left(t, l, "alice"))
	})
}

func TestFormat1SlotsBackoffsAndBlocksAreWritten(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		const tag = "rl:{sms:pNJZfmDfkzTOC2UZnQ_3-reJ}:"
		l := build(t, s.Pool(), "sms", Policy{
			Blocklist().Shadow(), Backoff(hour, minute), Concurrent(2, minute), Backoff(day, 0).Shadow(), Concurrent(1, second).Shadow(),
		}, WithHashedSubjects(newSecret))
		allow(t, l, "+8613512345678")
		require.NoError(t, l.Block(ctx, "+8613512345678", 7*second))
		assert.Equal(t, map[string]time.Duration{
			tag + "block": 7 * second, tag + "backoff3600000": hour + minute, tag + "slots": minute,
			tag + "shadow.backoff86400000": day, tag + "shadow.slots": second,
		}, ttls(t, s.Pool()))
		assert.EqualValues(t, "1", do(t, s.Pool(), "GET", tag+"block"))
		assert.Regexp(t, `^1 1768478460000 \d+$`, fmt.Sprintf("%s", do(t, s.Pool(), "GET", tag+"backoff3600000")))
		assert.EqualValues(t, 1, do(t, s.Pool(), "ZCOUNT", tag+"slots", "1768478460000", "1768478460000"))
	})
}

// ttls returns each key's TTL, by the clock that scripts see.
func ttls(t *testing.T, pool *redis.Pool) map[string]time.Duration {
	ttls := map[string]time.Duration{}
	for _, key := range keys(t, pool) {
		ttl := do(t, pool, "EVAL", "return redis.call('PTTL', KEYS[1])", 1, key).(int64)
		ttls[key] = time.Duration(ttl) * ms
	}
	return ttls
}

// The released code compares a bucket's mark only for equality, and corrupts one above 2^63.
func TestFormat1ABucketsMarkCountsItsCredits(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		const key = "rl:{api:alice}:b1000"
		record{key, second, "1000 0 1768478401000 3 4503599627370494", nil}.load(t, s.Pool())
		require.NoError(t, admit(t, build(t, s.Pool(), "api", Policy{Bucket(3, second, 10)}).For("alice").Cost(5)).Refund(ctx))
		assert.EqualValues(t, "1000 0 1768478401000 3 3", do(t, s.Pool(), "GET", key))
	})
}

func TestFormat1DevicesAndFixedCodesHaveTheirOwnKeys(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		const tag = "rl:{codes:alice}:"
		cfg := CodesConfig{Sends: Policy{Window(5, minute)}, Guesses: Policy{Sliding(2, day)}}
		c := buildCodes(t, s.Pool(), cfg)
		c = c.Device(remember(t, c, "alice"))
		issue(t, c, Target{To: "alice", Purpose: "login"})
		code := issue(t, c, login)
		attemptsLeft(t, c.Verify(ctx, login, wrong(code)))
		require.NoError(t, errors.Join(code.Refund(ctx), Flush(ctx, s.Pool())))

		record{tag + "fixed.UJ0YfiAJg6o6z_jNwnYN0bJ0", 4 * minute, "jwxnaVeY ABCDEFGHIJKLMNOPQRSTUVWXYZ Fw3XIACxakfjgPeNvrUGqCX8 3 1768478340000 1768478640000", nil}.load(t, s.Pool())
		fixed := buildCodes(t, s.Pool(), cfg, WithFixedCodes(map[string]string{"alice": "012345"}, time.Now().Add(day)))
		assert.NoError(t, fixed.Check(ctx, login, "012345"))
		assert.Equal(t, map[string]time.Duration{
			tag + "device.send.w60000": minute, tag + "device.guess.s86400000": day, tag + "device.hold.c5000": 5 * second,
			tag + "device.code.g4mWqdp_R29QIJ3gUWOx2EhK": 5 * minute, tag + "code.UJ0YfiAJg6o6z_jNwnYN0bJ0": 5 * minute,
			tag + "fixed.UJ0YfiAJg6o6z_jNwnYN0bJ0": 4 * minute,
		}, ttls(t, s.Pool()))
	})
}

func TestFormat1DeviceTokensAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which begins on the day when the token was made
		assert.True(t, trusts(t, buildCodes(t, memory.NewPool(), CodesConfig{}), "AAAA4AnIXAABAgMEkCEMlZTX07ApbgoJ7eDhYLjd", "alice"))
	})
}

func TestFormat1TombstonesAreWritten(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		const key = "rl:{api:alice}:w60000.reset"
		l := build(t, s.Pool(), "api", Policy{Window(5, minute)})
		allow(t, l, "alice")
		s.Advance(7 * ms)
		require.NoError(t, l.Reset(ctx, "alice"))
		assert.Equal(t, map[string]time.Duration{key: minute - 7*ms}, ttls(t, s.Pool()))
		assert.Regexp(t, `^1768478400007000 \d+$`, fmt.Sprintf("%s", do(t, s.Pool(), "GET", key)))
	})
}

// No process has a number as high as 2^53, so these tombstones are another one's.
func TestFormat1TombstonesAreRead(t *testing.T) {
	for tombstone, remaining := range map[string]int{
		"1768478399999999 9007199254740992": 5,
		"1768478400000000 9007199254740992": 4,
		"1768478400000001 9007199254740992": 4,
	} {
		onBoth(t, noon, func(t *testing.T, s store) {
			l := build(t, s.Pool(), "api", Policy{Window(5, minute)})
			res := allow(t, l, "alice")
			record{"rl:{api:alice}:w60000.reset", minute, tombstone, nil}.load(t, s.Pool())
			require.NoError(t, res.Refund(ctx))
			assert.Equal(t, []int{remaining}, left(t, l, "alice"), tombstone)
		})
	}
}

func TestFormat1MarkersAreWritten(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		losing := &faulty{Pool: s.Pool()}
		res := allow(t, build(t, losing.tap(), "api", Policy{Window(5, minute)}), "alice")
		losing.loseReplies.Store(1) // so that the marker is kept
		require.NoError(t, res.Refund(ctx))
		all := ttls(t, s.Pool())
		require.Len(t, all, 1)
		for key, ttl := range all {
			assert.Regexp(t, `^rl:\{api:alice\}:once\.[0-9a-z]{1,13}$`, key)
			assert.Equal(t, 2*hour, ttl)
			assert.EqualValues(t, "0", do(t, s.Pool(), "GET", key))
		}
	})
}

func TestFormat1ShardKeysComeBeforeTheName(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		losing := &faulty{Pool: s.Pool()}
		pool, policy := losing.tap(), Policy{Window(5, minute)}
		record{"rl:{a%7D%25b{}{api:c%7D}:w60000", second, "2", nil}.load(t, s.Pool())
		l := build(t, pool, "api", policy, storetest.FixedShardKey("a}%b{"))
		res := allow(t, l, "c}")
		assert.Equal(t, 2, res.Remaining)
		losing.loseReplies.Store(1) // so that the marker is kept
		require.NoError(t, res.Refund(ctx))
		for _, name := range []string{"sms", "web"} {
			allow(t, build(t, pool, name, policy, storetest.FixedShardKey("acme"), WithHashedSubjects(newSecret)), "+8613512345678")
		}
		allow(t, build(t, pool, "api", policy, storetest.FixedShardKey("")), "\xff\x00\x01ab")
		issue(t, buildCodes(t, pool, CodesConfig{Sends: policy}, storetest.FixedShardKey("acme")), login)

		var names []string
		for _, key := range keys(t, s.Pool()) {
			names = append(names, regexp.MustCompile(`once\.\w+$`).ReplaceAllString(key, "once.ID"))
		}
		assert.ElementsMatch(t, []string{
			"rl:{a%7D%25b{}{api:c%7D}:w60000", "rl:{a%7D%25b{}{api:c%7D}:once.ID",
			"rl:{uKlUpB_JvTVt8tAMmzf7OTOT}{sms:pNJZfmDfkzTOC2UZnQ_3-reJ}:w60000", "rl:{uKlUpB_JvTVt8tAMmzf7OTOT}{web:q5e4PTkkIQ-0PEzIzUuMdlbw}:w60000",
			"rl:{api:\xff\x00\x01ab}:w60000",
			"rl:{acme}{codes:alice}:send.w60000", "rl:{acme}{codes:alice}:code.UJ0YfiAJg6o6z_jNwnYN0bJ0",
		}, names)
	})
}
