package apitest

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// An outageSwitch turns Redis off and on inside a bubble.
type outageSwitch struct{ fake *fake }

func (o outageSwitch) begin() { o.fake.set(network{refuses: true}) }

func (o outageSwitch) end() {
	o.fake.set(network{})
	time.Sleep(second)
}

// withOutages runs a test in a bubble. Redis's clock stands still, and the fallback's is the bubble's.
func withOutages(t *testing.T, test func(t *testing.T, pool Pool, outage outageSwitch)) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) { test(t, pool, outageSwitch{f}) })
}

func TestTheFallbackEnforcesAShareOfEachAmount(t *testing.T) {
	for name, c := range map[string]struct {
		limit           Limit
		replicas, share int
		retry           time.Duration
	}{
		"a window":            {Window(10, hour), 3, 4, hour},
		"an exact share":      {Window(9, hour), 3, 3, hour},
		"one replica":         {Window(5, hour), 1, 5, hour},
		"at least one":        {Window(1e12, hour), 1e12, 1, hour},
		"a day":               {Daily(10, time.UTC), 3, 4, day},
		"a sliding limit":     {Sliding(10, minute), 3, 4, minute},
		"a rate and a burst":  {Bucket(10, minute, 7), 3, 3, 15 * second},
		"the least of a rate": {Bucket(10, minute, 7), 1e12, 1, minute},
		"a cooldown":          {Cooldown(minute), 3, 1, minute},
		"slots":               {Concurrent(10, minute), 3, 4, minute},
		"a backoff":           {Backoff(hour, minute), 3, 1, minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(2 * minute)
				l := build(t, deadPool(), "test", Policy{c.limit}, WithFallback(c.replicas), WithHashedSubjects(oldSecret))
				began := time.Now()
				assert.Equal(t, c.share, atOnce(12, func(int) bool { return allow(t, l, "alice").Allowed }))
				for _, res := range []Result{allow(t, l, "alice"), peek(t, l, "alice")} {
					assert.True(t, res.Degraded)
					assert.Equal(t, c.share, res.Limit)
					assert.InDelta(t, c.retry, res.RetryAfter, float64(time.Since(began)))
					assert.Equal(t, []Status{res.Status}, res.Rules)
				}
				time.Sleep(allow(t, l, "alice").RetryAfter)
				admit(t, l.For("alice"), l.For("bob"))
			})
		})
	}
}

func TestObserversHearWhyAResultIsDegraded(t *testing.T) {
	var events []Event
	l := build(t, deadPool(), "test", Policy{Cooldown(hour)}, WithFallback(1), WithObserver(func(_ context.Context, e Event) { events = append(events, e) }))
	for i := range 2 {
		res := allow(t, l, "alice")
		require.Len(t, events, i+1)
		assert.Equal(t, res, events[i].Result)
		assert.ErrorIs(t, events[i].Err, ErrUnavailable)
		assert.ErrorIs(t, events[i].Err, syscall.ECONNREFUSED)
	}
}

func TestTheFallbackIsSharedOutlastsAnOutageAndCopiesNothing(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		policy := Policy{Window(10, hour)}
		a, b := build(t, pool, "test", policy, WithFallback(2)), build(t, pool, "test", policy, WithFallback(2))
		admit(t, a.For("alice").Cost(9))
		outage.begin()
		assert.Equal(t, 4, allow(t, a, "alice").Remaining)
		assert.Equal(t, 3, allow(t, b, "alice").Remaining)
		assert.Equal(t, 4, allow(t, build(t, deadPool(), "test", policy, WithFallback(2)), "alice").Remaining, "another pool")
		outage.end()
		res := admit(t, a.For("alice"))
		assert.False(t, res.Degraded)
		assert.Equal(t, 10, res.Limit)
		outage.begin()
		assert.Equal(t, 2, allow(t, a, "alice").Remaining)
	})
}

func TestADegradedRefusalIsNeverCached(t *testing.T) {
	pool, policy := deadPool(), Policy{Cooldown(hour)}
	first := admit(t, build(t, pool, "test", policy, WithFallback(1)).For("alice"))
	cached := build(t, pool, "test", policy, WithFallback(1), WithRefusalCache(8))
	require.False(t, allow(t, cached, "alice").Allowed)
	require.NoError(t, first.Refund(ctx))
	assert.True(t, allow(t, cached, "alice").Allowed)
}

func TestACostAboveTheShareIsUnavailableAndAboveTheLimitNever(t *testing.T) {
	for _, rule := range []Rule{Window(10, hour), hidden(Daily(10, london)), Bucket(1, hour, 10)} {
		l := build(t, deadPool(), "test", Policy{Window(2, hour).Shadow(), Cooldown(hour), rule}, WithFallback(2))
		for cost, want := range map[int][2]error{6: {ErrUnavailable, ErrNever}, 10: {ErrUnavailable, ErrNever}, 11: {ErrNever, ErrUnavailable}} {
			for _, call := range []func(context.Context, ...Request) (Result, error){AllowAll, PeekAll} {
				res, err := call(ctx, l.For("alice").Cost(cost))
				assert.ErrorIs(t, err, want[0], cost)
				assert.NotErrorIs(t, err, want[1], cost)
				assert.False(t, res.Allowed)
			}
		}
		admit(t, l.For("alice").Cost(5))
	}
}

func TestTheFallbackKnowsTheEdgesOfABetween(t *testing.T) {
	now := time.Now()
	for _, wrap := range []func(Limit) Rule{hidden, func(l Limit) Rule { return l }} {
		_, err := build(t, deadPool(), "test", Policy{wrap(Between(4, noon.AddDate(-20, 0, 0), now.Add(-hour)))}, WithFallback(2)).Allow(ctx, "alice")
		assert.ErrorIs(t, err, ErrNever)
		res := allow(t, build(t, deadPool(), "test", Policy{wrap(Between(4, now.Add(hour), now.Add(day)))}, WithFallback(2)), "alice")
		assert.InDelta(t, hour, res.RetryAfter, float64(10*minute))
	}
}

func TestAWaiterOnTheFallbackNoticesThatRedisIsBack(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		brief := build(t, pool, "brief", Policy{Cooldown(300 * ms)}, WithFallback(2))
		long := build(t, pool, "long", Policy{Cooldown(hour)}, WithFallback(2))
		outage.begin()
		admit(t, brief.For("alice"), long.For("alice"))
		assert.InDelta(t, 300*ms, timed(func() { assert.True(t, waitFor(t, brief.For("alice")).Degraded) }), float64(20*ms))

		time.AfterFunc(5*second, outage.end)
		assert.InDelta(t, 6*second, timed(func() { assert.False(t, waitFor(t, long.For("alice")).Degraded) }), float64(second))
	})
}

func TestRefundsGoWhereTheChargeWent(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		l := build(t, pool, "test", Policy{Window(100, hour), Bucket(1, 400*day, 50)}, WithFallback(2))
		inRedis := admit(t, l.For("alice").Cost(10))
		outage.begin()
		refunded, less, more := admit(t, l.For("alice").Cost(4)), admit(t, l.For("alice").Cost(4)), admit(t, l.For("alice").Cost(4))
		assert.ErrorIs(t, inRedis.Refund(ctx), ErrUnavailable)
		assert.Equal(t, []int{38, 13}, left(t, l, "alice"))
		outage.end()
		require.NoError(t, refunded.Refund(ctx))
		require.NoError(t, less.Settle(ctx, l.For("alice").Cost(1)))
		require.NoError(t, more.Settle(ctx, l.For("alice").Cost(9)))
		assert.Equal(t, []int{100, 50}, left(t, l, "alice"), "only the refund that met the outage has reached Redis")
		outage.begin()
		assert.Equal(t, []int{40, 15}, left(t, l, "alice"))
	})
}

func TestSlotsInTheFallbackAreHeldAndFreed(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		l := build(t, pool, "test", Policy{Concurrent(2, minute)}, WithFallback(2))
		outage.begin()
		release := admit(t, l.For("alice")).Hold(ctx)
		outage.end()
		time.Sleep(5 * minute)
		assert.Equal(t, []int{2}, left(t, l, "alice"), "nothing is renewed in Redis")
		outage.begin()
		assert.Equal(t, []int{0}, left(t, l, "alice"))
		release()
		assert.Equal(t, []int{1}, left(t, l, "alice"))
	})
}

func TestInAnOutageUpdatesActOnTheShareAndReturnTheError(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		l := build(t, pool, "test", Policy{Daily(10, london), Blocklist()}, WithFallback(2))
		require.NoError(t, l.Block(ctx, "alice", day))
		require.NoError(t, l.Charge(ctx, "alice", 3))
		outage.begin()
		stale := admit(t, l.For("alice"))
		assert.Equal(t, 4, stale.Remaining, "what Redis holds is not seen")

		assert.ErrorIs(t, l.Charge(ctx, "alice", 2), ErrUnavailable)
		assert.ErrorIs(t, l.Block(ctx, "alice", hour), ErrUnavailable)
		assert.Equal(t, []int{2, 0}, left(t, l, "alice"))
		assert.ErrorIs(t, l.Unblock(ctx, "alice"), ErrUnavailable)
		assert.Equal(t, []int{2}, left(t, l, "alice"))
		assert.ErrorIs(t, l.Reset(ctx, "alice"), ErrUnavailable)
		admit(t, l.For("alice"))
		require.NoError(t, stale.Refund(ctx))
		assert.Equal(t, []int{4}, left(t, l, "alice"))
		outage.end()
		assert.Equal(t, []int{7, 0}, left(t, l, "alice"))
	})
}

func TestResetAndUnblockAlwaysActOnTheShare(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		// Redis's day is not the host's, so the share has a counter of its own.
		l := build(t, pool, "test", Policy{Daily(10, london), Blocklist()}, WithFallback(2))
		outage.begin()
		for _, subject := range []string{"alice", "bob"} {
			admit(t, l.For(subject))
			require.ErrorIs(t, l.Block(ctx, subject, hour), ErrUnavailable)
		}
		outage.end()
		require.NoError(t, l.Reset(ctx, "alice"))
		require.NoError(t, l.Unblock(ctx, "bob"))
		outage.begin()
		assert.Equal(t, []int{5, 0}, left(t, l, "alice"))
		assert.Equal(t, []int{4}, left(t, l, "bob"))
	})
}

func TestAllowAllMixesWaysOfFailing(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		policy := Policy{Window(6, hour)}
		half, third := build(t, pool, "half", policy, WithFallback(2)), build(t, pool, "third", policy, WithFallback(3))
		open, closed := build(t, pool, "open", Policy{Cooldown(hour)}, WithFailOpen()), build(t, pool, "closed", policy)
		assert.Len(t, admit(t, half.For("x"), open.For("x"), closed.For("x")).Rules, 3)

		outage.begin()
		res, err := AllowAll(ctx, half.For("x"), closed.For("x"))
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Zero(t, res)
		for call := range 3 {
			res := askAll(t, open.For("x"), half.For("x"), third.For("x"))
			assert.Equal(t, call < 2, res.Allowed)
			assert.True(t, res.Degraded)
			assert.Equal(t, "third", res.Limiter)
			require.Len(t, res.Rules, 2)
			assert.Equal(t, max(2-call, 1), res.Rules[0].Remaining)
		}
	})
}

func TestASettlementLeavesOutTheLimiterThatFailedOpen(t *testing.T) {
	withOutages(t, func(t *testing.T, pool Pool, outage outageSwitch) {
		shared, open := build(t, pool, "shared", plenty, WithFallback(1)), build(t, pool, "open", plenty, WithFailOpen())
		outage.begin()
		res := admit(t, shared.For("alice"), open.For("alice"))
		outage.end()
		require.NoError(t, res.Settle(ctx, shared.For("alice").Cost(5), open.For("alice").Cost(5)))
		assert.Zero(t, used(t, open))
		outage.begin()
		assert.Equal(t, 5, used(t, shared))
	})
}

func TestShardsThatAnswerStillDecide(t *testing.T) {
	s := startEmbedded(t, noon)
	pool := withoutShard(s.Pool(), "lost")
	l := build(t, pool, "test", Policy{Window(6, hour)}, WithFallback(2))
	limits := func(res Result) (limits []int) {
		for _, status := range res.Rules {
			limits = append(limits, status.Limit)
		}
		return limits
	}
	res := admit(t, l.For("alice"), l.For("lost"), l.For("bob"))
	assert.True(t, res.Degraded)
	assert.Equal(t, []int{6, 3, 6}, limits(res))
	require.NoError(t, res.Refund(ctx))

	admit(t, l.For("lost").Cost(2), l.For("bob").Cost(6))
	assert.False(t, askAll(t, l.For("lost"), l.For("bob")).Allowed)
	res = askAll(t, l.For("bob"), l.For("lost"))
	assert.False(t, res.Allowed)
	assert.False(t, askAll(t, l.For("alice"), l.For("lost").Cost(2)).Allowed)
	_, err := AllowAll(ctx, l.For("alice"), l.For("lost").Cost(4))
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.Equal(t, []int{1}, left(t, l, "lost"))
	assert.Equal(t, []int{6}, left(t, l, "alice"))
	assert.False(t, admit(t, l.For("alice"), l.For("carol")).Degraded)
}

func TestAChargeInRedisIsSettledThoughAnotherShardFailedOpen(t *testing.T) {
	pool := withoutShard(startEmbedded(t, noon).Pool(), "lost")
	tokens, open := build(t, pool, "tokens", Policy{Window(100, hour)}, WithFallback(2)), build(t, pool, "open", plenty, WithFailOpen())
	res := admit(t, tokens.For("alice").Cost(50), open.For("lost"))
	assert.True(t, res.Degraded)
	assert.Equal(t, 50, res.Remaining)
	require.NoError(t, res.Settle(ctx, tokens.For("alice").Cost(20)))
	assert.Equal(t, []int{80}, left(t, tokens, "alice"))
}

func TestOnlyAnOutageFallsBack(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Window(2, hour)}, WithFallback(1))
		f.set(network{replies: "NOAUTH Authentication required."})
		res, err := l.Allow(ctx, "alice")
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Zero(t, res)
		assert.ErrorIs(t, l.Charge(ctx, "alice", 1), ErrUnavailable)

		f.set(network{silent: true})
		hurried, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		_, err = l.Allow(hurried, "alice")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 1, allow(t, l, "alice").Remaining, "silence is an outage, and nothing else was charged")
	})
}

func TestCodesNeverFallBack(t *testing.T) {
	for _, pool := range []Pool{deadPool(), withoutShard(startEmbedded(t, noon).Pool(), "home")} {
		c, ip := buildCodes(t, pool, CodesConfig{}), build(t, pool, "ip", Policy{Window(2, hour)}, WithFallback(1))
		_, err := c.Issue(ctx, login, ip.For("home"))
		assert.ErrorIs(t, err, ErrUnavailable)
		_, err = c.Peek(ctx, login, ip.For("home"))
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.ErrorIs(t, c.Verify(ctx, login, "123456", ip.For("home")), ErrUnavailable)
		assert.ErrorIs(t, c.Check(ctx, login, "123456", ip.For("home")), ErrUnavailable)
		assert.Equal(t, []int{2}, left(t, ip, "home"))
	}
}

func TestOnlyTheExcessForAShardThatIsDownGoesToTheShare(t *testing.T) {
	var outage atomic.Value
	outage.Store("nobody")
	proxy := Sharded(&tap{Pool: startEmbedded(t, noon).Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		if touches(args, outage.Load().(string)) {
			return nil, redis.Error("ERR Connection refused")
		}
		return run()
	}})
	l := build(t, proxy, "test", Policy{Window(100, hour)}, WithFallback(2))
	reqs := forEach(l, "alice", "bob")
	res := admit(t, reqs...)
	outage.Store("bob")
	require.ErrorIs(t, res.Settle(ctx, reqs[0].Cost(11), reqs[1].Cost(11)), ErrUnavailable)
	assert.Equal(t, []int{89}, left(t, l, "alice"))
	assert.Equal(t, []int{40}, left(t, l, "bob"), "on the share")
	outage.Store("alice")
	assert.Equal(t, []int{50}, left(t, l, "alice"), "on the share")
}

func TestALimiterThatFailsOpenHasNoShareToUnblock(t *testing.T) {
	l := build(t, memory.NewPool(), "test", Policy{Blocklist()}, WithFailOpen())
	require.NoError(t, l.Block(ctx, "alice", hour))
	require.NoError(t, l.Unblock(ctx, "alice"))
	admit(t, l.For("alice"))
}

func TestAResetWhoseRuleFailsAsksOnceAndClearsNothing(t *testing.T) {
	var failures int
	errPlan := errors.New("no such plan")
	l := build(t, deadPool(), "test", Policy{RuleFunc(func(context.Context, string, time.Time) (Limit, error) {
		if failures > 0 {
			failures--
			return Limit{}, errPlan
		}
		return Cooldown(hour), nil
	})}, WithFallback(1))
	admit(t, l.For("alice"))
	failures = 1
	require.ErrorIs(t, l.Reset(ctx, "alice"), errPlan)
	assert.False(t, allow(t, l, "alice").Allowed)
}
