package limiter_test

import (
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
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
