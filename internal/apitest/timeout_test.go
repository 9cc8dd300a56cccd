package apitest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// onAnotherDate runs a test in a bubble, whose date is 26 years before Redis's.
func onAnotherDate(t *testing.T, test func(t *testing.T, pool Pool)) {
	server := redistest.Start(t)
	synctest.Test(t, func(t *testing.T) {
		pool := server.Freeze(noon).Pool()
		defer time.Sleep(2 * minute) // lets idle workers end
		peek(t, build(t, pool, "test", plenty), "loads the script")
		test(t, pool)
	})
}

func TestACallThatIsSentAgainHasOneTimeout(t *testing.T) {
	decision := func(_ Result, err error) error { return err }
	both := func(l *Limiter) []Request { return forEach(l, "alice", "bob") }
	calls := map[string]func(*Limiter, *Codes) error{
		"Allow":    func(l *Limiter, _ *Codes) error { return decision(l.Allow(ctx, "alice")) },
		"Wait":     func(l *Limiter, _ *Codes) error { return decision(l.Wait(ctx, "alice")) },
		"AllowAll": func(l *Limiter, _ *Codes) error { return decision(AllowAll(ctx, both(l)...)) },
		"PeekAll":  func(l *Limiter, _ *Codes) error { return decision(PeekAll(ctx, both(l)...)) },
		"Charge":   func(l *Limiter, _ *Codes) error { return l.Charge(ctx, "alice", 1) },
		"Reset":    func(l *Limiter, _ *Codes) error { return l.Reset(ctx, "alice") },
		"Unlock":   func(_ *Limiter, c *Codes) error { return c.Unlock(ctx, "alice") },
		"Issue": func(l *Limiter, c *Codes) error {
			_, err := c.Issue(ctx, login, l.For("home"))
			return err
		},
	}
	pools := map[string]func(Pool) Pool{"one server": func(p Pool) Pool { return p }, "sharded": Sharded}
	onAnotherDate(t, func(t *testing.T, pool Pool) {
		for kind, wrap := range pools {
			for name, call := range calls {
				far, policy := wrap(distant(pool, 900*ms)), Policy{Daily(100, london)}
				l := build(t, far, "test", policy, WithTimeout(second))
				c := buildCodes(t, far, CodesConfig{Sends: policy}, WithTimeout(second))
				took := timed(func() { assert.ErrorIs(t, call(l, c), ErrUnavailable, "%s, %s", name, kind) })
				assert.LessOrEqual(t, took, second, "%s, %s", name, kind)
			}
		}
	})
}

func TestACallThatFindsRedisShardedHasOneTimeout(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		for _, call := range []func(context.Context, ...Request) (Result, error){AllowAll, PeekAll} {
			l := build(t, distant(crossSlot(pool), 900*ms), "test", plenty, WithTimeout(second))
			assert.LessOrEqual(t, timed(func() {
				_, err := call(ctx, forEach(l, "alice", "bob")...)
				assert.ErrorIs(t, err, ErrUnavailable)
			}), second)
		}
	})
}

func TestASettlementThatIsSentAgainHasOneTimeout(t *testing.T) {
	onAnotherDate(t, func(t *testing.T, pool Pool) {
		tapped := &tap{Pool: pool}
		l := build(t, tapped, "test", Policy{Daily(100, london)}, WithTimeout(second))
		res := admit(t, l.For("alice"))
		tapped.around = distant(nil, 900*ms).around
		assert.LessOrEqual(t, timed(func() { assert.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(5)), ErrUnavailable) }), second)
		require.NoError(t, Flush(ctx, tapped), "a repeat knows Redis's date, so it needs one round trip")
		assert.Equal(t, []int{95}, left(t, build(t, pool, "test", Policy{Daily(100, london)}), "alice"))
	})
}

func TestTheTimeoutStartsWhenTheRulesHaveAnswered(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		slow := ruleOf(func(string, time.Time) Limit {
			time.Sleep(3 * second)
			return Window(10, hour)
		})
		l := build(t, Sharded(distant(pool, 100*ms)), "test", Policy{slow}, WithTimeout(second))
		admit(t, l.For("alice"))
		reqs := forEach(l, "alice", "bob")
		require.NoError(t, admit(t, reqs...).Settle(ctx, reqs[0].Cost(2), reqs[1].Cost(2)))
		require.NoError(t, l.Charge(ctx, "alice", 1))
		assert.Equal(t, []int{6}, left(t, l, "alice"))
	})
}

func TestWaitingForARenewalCountsTowardsTheTimeoutOfAReleaseOrRefund(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		for _, refund := range []bool{false, true} {
			tapped := &tap{Pool: pool}
			l := build(t, tapped, "test", Policy{Concurrent(5, 30*second)}, WithTimeout(second))
			res := admit(t, l.For("alice"))
			tapped.around = distant(nil, 900*ms).around
			release := res.Hold(ctx)
			time.Sleep(10*second + ms) // the first renewal is on its way
			assert.LessOrEqual(t, timed(func() {
				if refund {
					assert.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
				}
				release()
			}), second)
		}
	})
}
