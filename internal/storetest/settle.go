package storetest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var settleTests = tests{
	"the named requests get their real cost, and the rest stands": func(t *testing.T, s store) {
		tokens := Build(t, s.pool, "tokens", Policy{Window(100, hour), Daily(100, london), Sliding(100, hour), Bucket(1, hour, 100)}, LowerCase())
		calls := Build(t, s.pool, "calls", Policy{Window(10, hour)})
		res := Admit(t, tokens.For("Alice").Cost(50), calls.For("alice"), tokens.For("team").Cost(50), tokens.For("bob").Cost(50), tokens.For("eve").Cost(50))
		require.NoError(t, res.Settle(ctx, tokens.For("team").Cost(70), tokens.For("ALICE").Cost(20), tokens.For("eve").Cost(0)))
		require.NoError(t, res.Refund(ctx))
		for subject, left := range map[string]int{"alice": 80, "team": 30, "bob": 50, "eve": 100} {
			assert.Equal(t, []int{left, left, left, left}, Left(t, tokens, subject), subject)
		}
		assert.Equal(t, []int{9}, Left(t, calls, "alice"))
	},

	"a bad request changes nothing, and leaves the one settlement": func(t *testing.T, s store) {
		policy := Policy{Window(100, hour)}
		l := Build(t, s.pool, "tokens", policy, LowerCase())
		res := Admit(t, l.For("alice").Cost(50), l.For("bob").Cost(50))
		for name, bad := range map[string]Request{
			"another subject": l.For("eve"), "another limiter": Build(t, s.pool, "other", policy).For("bob"), "no limiter": {},
			"a repeat": l.For("ALICE").Cost(10), "no subject": l.For(""), "negative": l.For("bob").Cost(-1), "too much": l.For("bob").Cost(1e12 + 1),
		} {
			assert.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(10), bad), ErrInvalid, name)
		}
		assert.Equal(t, []int{50}, Left(t, l, "alice"))
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(10)))
		assert.Equal(t, []int{90}, Left(t, l, "alice"))
	},

	"settlements and refunds act once between them, even when cancelled": func(t *testing.T, s store) {
		l := Build(t, s.pool, "tokens", Policy{Window(100, hour)})
		Admit(t, l.For("alice").Cost(50))
		res := Admit(t, l.For("alice").Cost(10))
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		succeeded := AtOnce(20, func(i int) bool {
			if i%2 == 0 {
				return res.Refund(cancelled) == nil
			}
			return res.Settle(cancelled, l.For("alice").Cost(0)) == nil
		})
		assert.Contains(t, []int{10, 20}, succeeded, "if a refund was first, each settlement is an error")
		assert.Equal(t, []int{50}, Left(t, l, "alice"))
	},

	"only the first settlement can be made again": func(t *testing.T, s store) {
		org, key := Build(t, s.pool, "org", Policy{Window(100, hour)}), Build(t, s.pool, "key", Policy{Window(100, hour)})
		res := Admit(t, org.For("acme").Cost(50), key.For("a").Cost(50), key.For("b").Cost(50))
		require.NoError(t, res.Settle(ctx, org.For("acme").Cost(10), key.For("a").Cost(60)))
		for name, other := range map[string][]Request{
			"another request": {key.For("b").Cost(10)}, "a running total": {org.For("acme").Cost(20), key.For("a").Cost(60)},
			"fewer": {org.For("acme").Cost(10)}, "none": nil, "more": {org.For("acme").Cost(10), key.For("a").Cost(60), key.For("b").Cost(50)},
		} {
			assert.ErrorIs(t, res.Settle(ctx, other...), ErrInvalid, name)
		}
		madeAgain := Build(t, s.pool, "org", Policy{Window(100, hour)})
		require.NoError(t, res.Settle(ctx, key.For("a").Cost(60), madeAgain.For("acme").Cost(10)))
		assert.Equal(t, []int{90, 40, 50}, slices.Concat(Left(t, org, "acme"), Left(t, key, "a"), Left(t, key, "b")))
	},

	"if a rule fails, the excess goes to the limits that were charged": func(t *testing.T, s store) {
		var cause error
		org := Build(t, s.pool, "org", Policy{Monthly(20_000, time.UTC)})
		key := Build(t, s.pool, "key", Policy{Concurrent(2, hour), RuleFunc(func(context.Context, string, time.Time) (Limit, error) {
			return Monthly(10_000, time.UTC), cause
		})})
		res := Admit(t, org.For("acme").Cost(4000), key.For("a").Cost(4000))
		cause = ErrNever
		require.NoError(t, res.Settle(ctx, org.For("acme").Cost(9000), key.For("a").Cost(9000)))
		cause = nil
		assert.Equal(t, []int{11_000, 1, 1000}, slices.Concat(Left(t, org, "acme"), Left(t, key, "a")))
	},

	"a charge and a block run after their context has ended, and a reset and an unblock do not": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Blocklist(), RuleFunc(func(ctx context.Context, _ string, _ time.Time) (Limit, error) {
			return Window(100, hour), ctx.Err()
		})})
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		require.NoError(t, errors.Join(l.Charge(cancelled, "alice", 0), l.Charge(cancelled, "alice", 30), l.Block(cancelled, "alice", hour)))
		assert.ErrorIs(t, l.Reset(cancelled, "alice"), context.Canceled)
		assert.ErrorIs(t, l.Unblock(cancelled, "alice"), context.Canceled)
		assert.Equal(t, []int{0, 70}, Left(t, l, "alice"))
	},

	"an excess goes to the rules as they answer now, even when cancelled": func(t *testing.T, s store) {
		plan := Unlimited()
		l := Build(t, s.pool, "tokens", Policy{RuleFunc(func(ctx context.Context, _ string, _ time.Time) (Limit, error) { return plan, ctx.Err() })})
		free := Admit(t, l.For("alice").Cost(10))
		plan = Window(100, hour)
		hourly := Admit(t, l.For("alice").Cost(10))
		plan = Window(100, day)
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		require.NoError(t, free.Settle(cancelled, l.For("alice").Cost(13)))
		require.NoError(t, hourly.Settle(cancelled, l.For("alice").Cost(14)))
		assert.Equal(t, []int{93}, Left(t, l, "alice"))
		plan = Window(100, hour)
		assert.Equal(t, []int{90}, Left(t, l, "alice"))
	},

	"a credit is given once while an excess looks for the store's day": func(t *testing.T, s store) {
		window, daily := Build(t, s.pool, "window", Policy{Window(100, day)}), Build(t, s.pool, "daily", Policy{Daily(100, time.UTC)})
		Admit(t, window.For("alice").Cost(50))
		res := Admit(t, window.For("alice").Cost(10), daily.For("alice").Cost(10))
		s.advance(12 * hour)
		require.NoError(t, res.Settle(ctx, window.For("alice").Cost(4), daily.For("alice").Cost(15)))
		assert.Equal(t, []int{46}, Left(t, window, "alice"))
		assert.Equal(t, []int{95}, Left(t, daily, "alice"))
	},

	"an excess after a Between is over is no error": func(t *testing.T, s store) {
		l := Build(t, s.pool, "sale", Policy{Between(10, Noon, Noon.Add(minute)), Window(10, hour)})
		res := Admit(t, l.For("alice"))
		s.advance(minute)
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(4)))
		assert.Equal(t, []int{6}, Left(t, Build(t, s.pool, "sale", Policy{Window(10, hour)}), "alice"))
	},

	"after a reset an excess is charged, and nothing is given back": func(t *testing.T, s store) {
		l := Build(t, s.pool, "tokens", Policy{Daily(100, london)})
		less, more := Admit(t, l.For("alice").Cost(10)), Admit(t, l.For("alice").Cost(10))
		require.NoError(t, l.Reset(ctx, "alice"))
		require.NoError(t, more.Settle(ctx, l.For("alice").Cost(30)))
		require.NoError(t, less.Settle(ctx, l.For("alice").Cost(1)))
		assert.Equal(t, []int{80}, Left(t, l, "alice"))
	},

	"two limiters of one name settle their counter once": func(t *testing.T, s store) {
		a, b := Build(t, s.pool, "tokens", Policy{Window(100, hour)}), Build(t, s.pool, "tokens", Policy{Window(100, hour)})
		Admit(t, a.For("alice").Cost(50))
		less, more := Admit(t, a.For("alice").Cost(10), b.For("alice").Cost(10)), Admit(t, a.For("alice").Cost(10), b.For("alice").Cost(10))
		require.NoError(t, less.Settle(ctx, a.For("alice").Cost(7), b.For("alice").Cost(7)))
		assert.ErrorIs(t, more.Settle(ctx, a.For("alice").Cost(0), b.For("alice").Cost(11)), ErrInvalid)
		require.NoError(t, more.Settle(ctx, a.For("alice").Cost(11), b.For("alice").Cost(11)))
		assert.Equal(t, []int{32}, Left(t, a, "alice"))
	},

	"limits that share a counter settle it once": func(t *testing.T, s store) {
		l := Build(t, s.pool, "tokens", Policy{Daily(100, time.UTC), Daily(50, london)})
		less, more := Admit(t, l.For("alice").Cost(10)), Admit(t, l.For("alice").Cost(10))
		require.NoError(t, less.Settle(ctx, l.For("alice").Cost(7)))
		require.NoError(t, more.Settle(ctx, l.For("alice").Cost(11)))
		assert.Equal(t, []int{82, 32}, Left(t, l, "alice"))
	},
}
