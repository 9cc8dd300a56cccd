package storetest

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var decisionTests = tests{
	"a result reports every rule in order": func(t *testing.T, s store) {
		l := Build(t, s.pool, "sms", Policy{Daily(10, shanghai), Unlimited(), Cooldown(minute).Named("gap")})
		Allow(t, l, "alice")
		s.advance(15 * second)
		res := Allow(t, l, "alice")
		assert.Equal(t, []Status{
			{Limiter: "sms", Rule: "daily", Limit: 10, Remaining: 9, Period: day, RefillAfter: 4*hour - 15*second},
			{Limiter: "sms", Rule: "gap", Limit: 1, Period: minute, RetryAfter: 45 * second, RefillAfter: 45 * second},
		}, res.Rules)
		assert.Equal(t, res.Rules[1], res.Status)
	},

	"simultaneous taps send one message": func(t *testing.T, s store) {
		quota, gap := Window(10, day), Cooldown(minute)
		for position, policy := range []Policy{{quota, gap}, {gap, quota}} {
			l, subject := Build(t, s.pool, "sms", policy), strings.Repeat("x", position+1)
			assert.Equal(t, 1, AtOnce(20, func(int) bool { return Allow(t, l, subject).Allowed }))
			assert.Equal(t, 9, Peek(t, l, subject).Rules[position].Remaining)
		}
	},

	"changing numbers or order keeps what was used": func(t *testing.T, s store) {
		for _, limit := range []func(n int) Limit{
			func(n int) Limit { return Window(n, hour) },
			func(n int) Limit { return Daily(n, london) },
			func(n int) Limit { return Sliding(n, hour) },
			func(n int) Limit { return Bucket(n, hour, n) },
		} {
			res, err := Build(t, s.pool, "plan", Policy{limit(5)}).AllowN(ctx, "alice", 5)
			require.NoError(t, err)
			require.True(t, res.Allowed)

			lowered := Allow(t, Build(t, s.pool, "plan", Policy{limit(3)}), "alice")
			assert.False(t, lowered.Allowed)
			assert.Zero(t, lowered.Remaining)
			raised := Build(t, s.pool, "plan", Policy{Window(99, second), limit(10).Named("more")})
			assert.Equal(t, 5, AtOnce(8, func(int) bool { return Allow(t, raised, "alice").Allowed }))
		}
	},

	"a shadow reports and never refuses": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Window(1, minute).Shadow(), Window(3, minute), Between(1, Noon.Add(-hour), Noon).Shadow()})
		for call := range 5 {
			res := Allow(t, l, "alice")
			assert.Equal(t, call < 3, res.Allowed)
			assert.Equal(t, call > 0, res.Rules[0].RetryAfter > 0)
			assert.True(t, res.Rules[0].Shadow)
			assert.Equal(t, res.Rules[1], res.Status)
		}
	},

	"a shadow bucket reports the debt that was stored": func(t *testing.T, s store) {
		// They share a counter at the lower rate, whose debt stops at 100 years.
		wide, slow := Bucket(1e12, minute, 1e12).Shadow(), Bucket(1, minute, 1).Shadow()
		res, err := Build(t, s.pool, "test", Policy{Hidden(wide), Hidden(slow)}).AllowN(ctx, "alice", 1e12)
		require.NoError(t, err)
		assert.Equal(t, int(1e12)-100*365*24*60, res.Rules[0].Remaining)
		assert.Equal(t, minute, res.Rules[0].RefillAfter)
	},

	"one refusal drains no other limiter": func(t *testing.T, s store) {
		phone, ip := Build(t, s.pool, "phone", Policy{Cooldown(minute)}), Build(t, s.pool, "ip", Policy{Sliding(5, hour)})
		global := Build(t, s.pool, "global", Policy{Daily(100, shanghai)})
		for call := range 4 {
			res, err := AllowAll(ctx, global.For("all"), phone.For("alice"), ip.For("203.0.113.7"))
			require.NoError(t, err)
			require.Equal(t, call == 0, res.Allowed)
			require.Equal(t, "phone", res.Limiter)
			require.Equal(t, []int{99, 0, 4}, []int{res.Rules[0].Remaining, res.Rules[1].Remaining, res.Rules[2].Remaining})
		}
		assert.Equal(t, 4, Peek(t, ip, "203.0.113.7").Remaining)
		assert.Equal(t, 99, Peek(t, global, "all").Remaining)
	},

	"subjects never share a key": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Cooldown(hour)})
		subjects := []string{
			"a", "A", "a}", "a%7D", "a%257D", "{a}", "a}:c3600000", "a\x00", "\xff\xfe", "a\r\nDEL x", `"]]`, "*", " ", strings.Repeat("}", 512),
		}
		for _, admitted := range []int{len(subjects), 0} {
			assert.Equal(t, admitted, AtOnce(len(subjects), func(i int) bool { return Allow(t, l, subjects[i]).Allowed }))
		}
	},

	"a rule sees the store's time when the host's is off": func(t *testing.T, s store) {
		var asked []time.Time
		hourly := RuleOf(func(_ string, now time.Time) Limit {
			asked = append(asked, now)
			return Between(1, now.Truncate(hour), now.Truncate(hour).Add(hour))
		})
		assert.Equal(t, hour, Allow(t, Build(t, s.pool, "test", Policy{hourly}), "alice").RefillAfter)
		require.Len(t, asked, 2)
		assert.True(t, asked[1].Equal(Noon))
	},

	"Concurrent, Backoff and Blocklist report their own figures": func(t *testing.T, s store) {
		l := Build(t, s.pool, "api", Policy{Concurrent(3, minute), Backoff(hour, 30*second), Blocklist()})
		slots := Status{Limiter: "api", Rule: "concurrent", Limit: 3, Remaining: 3, Period: minute}
		backoff := Status{Limiter: "api", Rule: "backoff", Limit: 1, Remaining: 1, Period: hour}
		assert.Equal(t, []Status{slots, backoff}, Peek(t, l, "alice").Rules)

		slots.Remaining, slots.RefillAfter = 2, minute
		backoff.Remaining, backoff.RefillAfter = 0, 30*second
		assert.Equal(t, []Status{slots, backoff}, Allow(t, l, "alice").Rules)

		require.NoError(t, l.Block(ctx, "alice", day))
		backoff.RetryAfter = 30 * second
		blocked := Status{Limiter: "api", Rule: "blocked", Limit: 1, RetryAfter: day, RefillAfter: day}
		res := Allow(t, l, "alice")
		assert.Equal(t, []Status{slots, backoff, blocked}, res.Rules)
		assert.Equal(t, blocked, res.Status)
	},

	"a rule that ignores the cost counts as one call in the deciding rule": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(5, minute).Named("slots"), Window(400, hour)})
		assert.Equal(t, "window", Admit(t, l.For("alice").Cost(100)).Rule, "3 more calls fit the window, and 4 the slots")
		assert.Equal(t, "slots", Admit(t, l.For("bob").Cost(50)).Rule)
	},

	"a backoff keeps its steps when its waits change": func(t *testing.T, s store) {
		Admit(t, Build(t, s.pool, "test", Policy{Backoff(hour, 0, 0)}).For("alice"))
		assert.Equal(t, minute, Admit(t, Build(t, s.pool, "test", Policy{Backoff(hour, second, minute, day)}).For("alice")).RefillAfter)
		assert.Equal(t, second, Admit(t, Build(t, s.pool, "test", Policy{Backoff(day, second, minute)}).For("alice")).RefillAfter)
	},

	"simultaneous callers get exactly the limit": func(t *testing.T, s store) {
		for _, limit := range []Limit{
			Window(10, hour), Sliding(10, hour), Bucket(1, day, 10), Between(10, Noon, Noon.AddDate(100, 0, 0)),
			Concurrent(10, hour), Backoff(hour, 0, 0, 0, 0, 0, 0, 0, 0, 0, hour),
		} {
			limiters := []*Limiter{Build(t, s.pool, "shared", Policy{limit}), Build(t, s.pool, "shared", Policy{limit})}
			assert.Equal(t, 10, AtOnce(16, func(i int) bool { return Allow(t, limiters[i%2], "alice").Allowed }))
		}
	},

	"limiters of one name share a counter, which is charged once": func(t *testing.T, s store) {
		policy := Policy{Window(5, hour), Sliding(5, hour), Bucket(1, hour, 5), Concurrent(5, hour)}
		a, b := Build(t, s.pool, "test", policy), Build(t, s.pool, "test", policy)
		Admit(t, a.For("alice"))
		res := Admit(t, a.For("alice"), b.For("alice"))
		assert.Equal(t, []int{3, 3, 3, 3}, Left(t, a, "alice"))
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{4, 4, 4, 4}, Left(t, a, "alice"))
	},

	"names and prefixes never share a key": func(t *testing.T, s store) {
		policy := Policy{Cooldown(hour)}
		Admit(t, Build(t, s.pool, "a", policy).For("bc"))
		Admit(t, Build(t, s.pool, "ab", policy).For("c"))
		Admit(t, Build(t, s.pool, "a", policy, WithPrefix("rl:eu")).For("bc"))
	},

	"PeekAll answers as AllowAll would, and charges nothing": func(t *testing.T, s store) {
		user := Build(t, s.pool, "user", Policy{Window(10, hour), Concurrent(2, minute), Backoff(hour, 0, second)})
		ip := Build(t, s.pool, "ip", Policy{Sliding(3, minute)})
		Admit(t, user.For("alice").Cost(4), ip.For("home"))

		res, err := PeekAll(ctx, user.For("alice").Cost(6), ip.For("home").Cost(2))
		require.NoError(t, err)
		assert.True(t, res.Allowed)
		require.NoError(t, res.Refund(ctx))
		require.NoError(t, res.Settle(ctx, user.For("alice").Cost(9)))
		res.Hold(ctx)()

		for _, refused := range [][]Request{
			{user.For("alice").Cost(7), ip.For("home")}, {user.For("alice"), ip.For("home").Cost(3)}, {ip.For("home").Cost(3), user.For("alice").Cost(7)},
		} {
			res, err = PeekAll(ctx, refused...)
			require.NoError(t, err)
			assert.False(t, res.Allowed)
			assert.Equal(t, Ask(t, refused...).Rules, res.Rules)
		}
		_, err = PeekAll(ctx, user.For("alice"), ip.For("home").Cost(4))
		assert.ErrorIs(t, err, ErrNever)
		assert.Equal(t, []int{6, 1, 1}, Left(t, user, "alice"))
		assert.Equal(t, []int{2}, Left(t, ip, "home"))
	},

	"WaitAll charges every request, or gives up with the refusal": func(t *testing.T, s store) {
		user, ip := Build(t, s.pool, "user", Policy{Window(10, day)}), Build(t, s.pool, "ip", Policy{Cooldown(day)})
		hurried, cancel := context.WithTimeout(ctx, hour)
		defer cancel()
		first, err := WaitAll(hurried, user.For("alice").Cost(3), ip.For("home"))
		require.NoError(t, err)
		res, err := WaitAll(hurried, user.For("alice").Cost(3), ip.For("home"))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, day, res.RetryAfter)
		assert.Equal(t, []int{7}, Left(t, user, "alice"))
		require.NoError(t, first.Refund(ctx))
		assert.Equal(t, []int{10}, Left(t, user, "alice"))
	},
}
