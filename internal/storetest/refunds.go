package storetest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var refundTests = tests{
	"a refund runs once across copies, and after cancellation": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Window(10, hour), Sliding(10, hour), Bucket(1, day, 10)})
		Allow(t, l, "alice")
		res := Allow(t, l, "alice")
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		assert.Equal(t, 20, AtOnce(20, func(int) bool { return res.Refund(cancelled) == nil }))
		for _, status := range Peek(t, l, "alice").Rules {
			assert.Equal(t, 9, status.Remaining, status.Rule)
		}
	},

	"an ended Between refunds nothing that was not charged": func(t *testing.T, s store) {
		var ended bool
		sale := RuleOf(func(string, time.Time) Limit {
			if ended {
				return Between(1, Noon.Add(-hour), Noon)
			}
			return Unlimited()
		})
		ip, user := Build(t, s.pool, "ip", Policy{Window(100, hour)}), Build(t, s.pool, "user", Policy{Window(3, hour), sale})
		admitted := 0
		for call := range 10 {
			ended = call%2 == 1
			res, err := AllowAll(ctx, ip.For("home"), user.For("alice"))
			require.Equal(t, ended, errors.Is(err, ErrNever), "%v", err)
			if res.Allowed {
				admitted++
			}
		}
		assert.Equal(t, 3, admitted)
		assert.Equal(t, []int{97}, Left(t, ip, "home"))
	},

	"a refusal by a later request undoes every kind of charge": func(t *testing.T, s store) {
		all := Build(t, s.pool, "all", Policy{
			Window(5, hour), Daily(5, london), Sliding(5, hour), Bucket(1, hour, 5), Concurrent(5, hour), Backoff(hour, second, minute, day),
		})
		gate := Build(t, s.pool, "gate", Policy{Blocklist()})
		require.NoError(t, gate.Block(ctx, "home", day))
		Admit(t, all.For("alice"))
		s.advance(second)
		before := Peek(t, all, "alice").Rules
		assert.Equal(t, before, Ask(t, all.For("alice").Cost(2), gate.For("home")).Rules[:len(before)])
		assert.Equal(t, before, Peek(t, all, "alice").Rules)
		assert.Equal(t, minute, Admit(t, all.For("alice")).RefillAfter, "the backoff is at its second step")
	},

	"a refund credits nothing that another limiter has reset": func(t *testing.T, s store) {
		policy := Policy{Window(1, hour), Daily(1, london), Sliding(1, hour), Bucket(1, hour, 1), Concurrent(1, hour), Backoff(hour, hour)}
		l, desk := Build(t, s.pool, "test", policy), Build(t, s.pool, "test", policy)
		for _, pause := range []time.Duration{0, 2 * second} {
			subject := fmt.Sprint("after ", pause)
			first := Admit(t, l.For(subject))
			s.advance(pause)
			require.NoError(t, desk.Reset(ctx, subject))
			second := Admit(t, desk.For(subject))
			require.NoError(t, first.Refund(ctx))
			assert.Equal(t, []int{0, 0, 0, 0, 0, 0}, Left(t, l, subject))
			require.NoError(t, second.Refund(ctx))
			assert.Equal(t, []int{1, 1, 1, 1, 1, 1}, Left(t, l, subject))
		}
	},

	"a reset ends only the refunds of the counters that it cleared": func(t *testing.T, s store) {
		l, other := Build(t, s.pool, "test", Policy{Daily(5, london), Window(5, hour)}), Build(t, s.pool, "other", Policy{Daily(5, london)})
		res := Admit(t, l.For("alice"), l.For("bob"), other.For("alice"))
		require.NoError(t, Build(t, s.pool, "test", Policy{Daily(5, london)}).Reset(ctx, "alice"))
		Admit(t, l.For("alice"))
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{4, 4}, Left(t, l, "alice"))
		assert.Equal(t, []int{5, 5}, Left(t, l, "bob"))
		assert.Equal(t, []int{5}, Left(t, other, "alice"))
	},

	"a shadow that would refuse is neither charged nor refunded": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{
			Window(1, hour).Shadow(), Sliding(1, hour).Shadow(), Bucket(1, hour, 1).Shadow(), Concurrent(1, hour).Shadow(), Backoff(hour, hour).Shadow(),
		})
		first := Admit(t, l.For("alice"))
		require.NoError(t, Admit(t, l.For("alice")).Refund(ctx))
		assert.Equal(t, []int{0, 0, 0, 0, 0}, Left(t, l, "alice"))
		require.NoError(t, first.Refund(ctx))
		assert.Equal(t, []int{1, 1, 1, 1, 1}, Left(t, l, "alice"))
	},

	"a refund goes to the limit that was charged, whatever the rule says now": func(t *testing.T, s store) {
		plan := Window(5, hour)
		l := Build(t, s.pool, "test", Policy{RuleOf(func(string, time.Time) Limit { return plan })})
		res := Admit(t, l.For("alice").Cost(2))
		plan = Window(5, day)
		Admit(t, l.For("alice").Cost(3))
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{2}, Left(t, l, "alice"))
		plan = Window(5, hour)
		assert.Equal(t, []int{5}, Left(t, l, "alice"))
	},

	"a refund counts the refill at a rate that was raised since": func(t *testing.T, s store) {
		slow, fast := Build(t, s.pool, "test", Policy{Bucket(1, minute, 100)}), Build(t, s.pool, "test", Policy{Bucket(60, minute, 100)})
		res := Admit(t, slow.For("alice").Cost(90))
		s.advance(80 * second)
		Admit(t, fast.For("alice").Cost(80))
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{20}, Left(t, fast, "alice"))
	},

	"changing a result does not change its refund": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Window(5, hour), Sliding(5, hour)})
		Admit(t, l.For("alice"))
		res := Admit(t, l.For("alice").Cost(2))
		clear(res.Rules)
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, []int{4, 4}, Left(t, l, "alice"))
	},
}
