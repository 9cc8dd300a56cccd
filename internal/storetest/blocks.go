package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var blockTests = tests{
	"a block belongs to the limiter's name and the normalised subject": func(t *testing.T, s store) {
		admin := Build(t, s.pool, "api", Policy{Blocklist()}, LowerCase())
		require.NoError(t, admin.Block(ctx, "ALICE", hour))
		api := Build(t, s.pool, "api", Policy{Window(5, hour), Blocklist().Named("banned")})
		assert.Equal(t, "banned", Allow(t, api, "alice").Rule)
		assert.Equal(t, hour, Peek(t, api, "alice").RetryAfter)
		Admit(t, api.For("bob"))
		Admit(t, Build(t, s.pool, "other", Policy{Blocklist()}).For("alice"))
		Admit(t, Build(t, s.pool, "api", Policy{Window(5, hour)}).For("alice"))
		require.NoError(t, admin.Unblock(ctx, "Alice"))
		Admit(t, api.For("alice"))
	},

	"a shadow reads the same block": func(t *testing.T, s store) {
		enforced, trial := Build(t, s.pool, "api", Policy{Blocklist()}), Build(t, s.pool, "api", Policy{Blocklist().Shadow()})
		assert.Empty(t, Admit(t, trial.For("alice")).Rules)
		require.NoError(t, enforced.Block(ctx, "alice", hour))
		res := Admit(t, trial.For("alice"))
		assert.Equal(t, []Status{{Limiter: "api", Rule: "blocked", Limit: 1, RetryAfter: hour, RefillAfter: hour, Shadow: true}}, res.Rules)
		assert.Zero(t, res.Status)
		require.NoError(t, res.Refund(ctx))
		assert.False(t, Allow(t, enforced, "alice").Allowed)
	},

	"a RuleFunc may supply the blocklist": func(t *testing.T, s store) {
		l := Build(t, s.pool, "api", Policy{Daily(5, london), RuleOf(func(subject string, _ time.Time) Limit {
			if subject == "staff" {
				return Unlimited()
			}
			return Blocklist()
		})})
		require.NoError(t, l.Block(ctx, "alice", day))
		assert.Equal(t, day, Allow(t, l, "alice").RetryAfter)
		assert.Equal(t, []int{5, 0}, Left(t, l, "alice"))
		assert.ErrorContains(t, l.Block(ctx, "staff", hour), "Blocklist")
		assert.ErrorContains(t, l.Unblock(ctx, "staff"), "Blocklist")
	},

	"many workers can report one wait": func(t *testing.T, s store) {
		l := Build(t, s.pool, "upstream", Policy{Blocklist()})
		assert.Equal(t, 12, AtOnce(12, func(i int) bool { return l.Block(ctx, "all", time.Duration(i%4+1)*second) == nil }))
		assert.Equal(t, 4*second, Allow(t, l, "all").RetryAfter)
	},

	"a block of 0 changes nothing": func(t *testing.T, s store) {
		l := Build(t, s.pool, "upstream", Policy{Blocklist()})
		for _, d := range []time.Duration{0, second} {
			require.NoError(t, errors.Join(l.Block(ctx, "all", d), l.Block(ctx, "all", 0)))
			assert.Equal(t, d, Allow(t, l, "all").RetryAfter)
		}
	},

	"a block works when a Between is over": func(t *testing.T, s store) {
		l := Build(t, s.pool, "sale", Policy{Between(1, Noon.Add(-hour), Noon), Blocklist()})
		require.NoError(t, l.Block(ctx, "alice", hour))
		assert.Equal(t, hour, Allow(t, Build(t, s.pool, "sale", Policy{Blocklist()}), "alice").RetryAfter)
	},

	"Block and Unblock clear the refusal cache": func(t *testing.T, s store) {
		l := Build(t, s.pool, "api", Policy{Blocklist()}, WithRefusalCache(8))
		for _, d := range []time.Duration{minute, hour} {
			require.NoError(t, l.Block(ctx, "alice", d))
			assert.Equal(t, d, Allow(t, l, "alice").RetryAfter)
		}
		require.NoError(t, l.Unblock(ctx, "alice"))
		Admit(t, l.For("alice"))
	},
}
