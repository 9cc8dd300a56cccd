package storetest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var slotTests = tests{
	"the counter does not depend on the lease": func(t *testing.T, s store) {
		long, short := Build(t, s.pool, "test", Policy{Concurrent(2, hour)}), Build(t, s.pool, "test", Policy{Concurrent(2, second)})
		Admit(t, long.For("alice"))
		Admit(t, short.For("alice"))
		assert.Equal(t, second, Allow(t, long, "alice").RetryAfter)
		s.advance(minute)
		assert.Equal(t, []int{1}, Left(t, short, "alice"), "a short lease does not end a long one")
	},

	"a lowered limit waits for enough slots to lapse": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(3, minute)})
		for range 3 {
			Admit(t, l.For("alice"))
			s.advance(second)
		}
		res := Allow(t, Build(t, s.pool, "test", Policy{Concurrent(1, minute)}), "alice")
		assert.Equal(t, Status{Limiter: "test", Rule: "concurrent", Limit: 1, Period: minute, RetryAfter: 59 * second, RefillAfter: 59 * second}, res.Status)
	},

	"limits on one counter take one slot, with the longest lease": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Hidden(Concurrent(5, second)), Hidden(Concurrent(2, hour))})
		res := Admit(t, l.For("alice"))
		s.advance(minute)
		assert.Equal(t, []int{4, 1}, Left(t, l, "alice"))
		res.Hold(ctx)()
		assert.Equal(t, []int{5, 2}, Left(t, l, "alice"))
	},

	"a release frees the slots of every request, under any name": func(t *testing.T, s store) {
		tenant := Build(t, s.pool, "tenant", Policy{Concurrent(2, hour).Named("calls"), Window(5, hour).Named("concurrent")})
		global := Build(t, s.pool, "global", Policy{Concurrent(9, hour), Concurrent(3, hour).Shadow()})
		Admit(t, tenant.For("acme"), global.For("all"))
		release := Admit(t, tenant.For("acme"), global.For("all")).Hold(ctx)
		assert.Equal(t, []int{7, 1}, Left(t, global, "all"))
		release()
		release()
		assert.Equal(t, []int{1, 3}, Left(t, tenant, "acme"))
		assert.Equal(t, []int{8, 2}, Left(t, global, "all"))
	},

	"the last of several holds frees the slots": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(1, hour)})
		res := Admit(t, l.For("alice"))
		first, second := res.Hold(ctx), res.Hold(ctx)
		first()
		first()
		assert.Equal(t, []int{0}, Left(t, l, "alice"))
		second()
		assert.Equal(t, []int{1}, Left(t, l, "alice"))
	},

	"a release frees the slot when its context has ended": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(1, hour)})
		for _, early := range []bool{true, false} {
			working, cancel := context.WithCancel(ctx)
			if early {
				cancel()
			}
			release := Admit(t, l.For("alice")).Hold(working)
			cancel()
			release()
			assert.Equal(t, []int{1}, Left(t, l, "alice"))
		}
	},

	"slots taken together are freed one by one": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(20, hour)})
		results := make([]Result, 12)
		AtOnce(12, func(i int) bool { results[i] = Admit(t, l.For("alice")); return true })
		AtOnce(7, func(i int) bool { results[i].Hold(ctx)(); return true })
		assert.Equal(t, []int{15}, Left(t, l, "alice"))
	},

	"the refusal cache keeps no refusal for a slot": func(t *testing.T, s store) {
		policy := Policy{Concurrent(1, hour).Named("calls")}
		res := Admit(t, Build(t, s.pool, "test", policy).For("alice"))
		cached := Build(t, s.pool, "test", policy, WithRefusalCache(8))
		require.False(t, Allow(t, cached, "alice").Allowed)
		res.Hold(ctx)()
		assert.True(t, Allow(t, cached, "alice").Allowed)
	},
}
