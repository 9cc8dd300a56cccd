package apitest

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// A lagging is a pool on which a test can delay the next script call, or its reply.
type lagging struct {
	*tap
	callDelay, replyDelay atomic.Int64
}

func newLagging(pool Pool) *lagging {
	p := &lagging{}
	p.tap = &tap{Pool: pool, around: func(_ []any, run func() (any, error)) (any, error) {
		defer time.Sleep(time.Duration(p.replyDelay.Swap(0)))
		time.Sleep(time.Duration(p.callDelay.Swap(0)))
		return run()
	}}
	return p
}

// startLate starts a call whose reply is late by d, and returns when Redis has run it.
func (p *lagging) startLate(d time.Duration, call func()) {
	p.replyDelay.Store(int64(d))
	go call()
	synctest.Wait()
}

func TestNobodyWaitsForAFetchOrStartsAnother(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 8)
		pool.startLate(100*ms, func() { admitTimes(t, l, 1) })
		assert.Zero(t, timed(func() { admitTimes(t, l, 20) }))
		assert.Equal(t, 29+4, charged(t, pool, plenty))
		passALife()
		assert.Equal(t, 29, charged(t, pool, plenty))
	})
}

func TestAnAllotmentsLifeCountsFromWhenItsFetchWasSent(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool, policy := newLagging(server), Policy{Window(1000, 10*second)}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 1)
		time.Sleep(9900 * ms)
		admitTimes(t, l, 8)
		pool.startLate(80*ms, func() { admitTimes(t, l, 1) })
		time.Sleep(100 * ms)
		assert.Equal(t, 1000, untilRefused(t, l))
	})
}

func TestAFetchThatRacedWithAnUpdateIsNotSpent(t *testing.T) {
	for name, c := range map[string]struct {
		update func(*Limiter) error
		left   int
	}{
		"Reset":  {func(l *Limiter) error { return l.Reset(ctx, "alice") }, 1000},
		"Charge": {func(l *Limiter) error { return l.Charge(ctx, "alice", 989) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
				pool := newLagging(server)
				l := build(t, pool, "test", Policy{Daily(1000, time.UTC)}, WithPrefetch())
				admitTimes(t, l, 8)
				pool.startLate(100*ms, func() { admitTimes(t, l, 1) })
				require.NoError(t, c.update(l))
				time.Sleep(200 * ms)
				assert.Equal(t, c.left, untilRefused(t, l))
			})
		})
	}
}

func TestUnitsThatArePutBackAfterTheirAllotmentHasEndedAreRefunded(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool, policy := newLagging(server), Policy{Window(1000, hour), Sliding(9, hour)}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 9)
		pool.startLate(1500*ms, func() { assert.False(t, allow(t, l, "alice").Allowed) })
		passALife()
		assert.Equal(t, 10, charged(t, pool, policy))
		passALife()
		assert.Equal(t, 9, charged(t, pool, policy))
	})
}

func TestARefusalWaitsForARefundThatIsOnItsWay(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", Policy{Window(1000, hour)}, WithPrefetch())
		admitTimes(t, l, 9)
		pool.callDelay.Store(int64(100 * ms))
		passALife()
		admit(t, l.For("alice").Cost(991))
	})
}

func TestCancelledCallsDoNotUseUpTheQuota(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := distant(server, 2*ms)
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 8)
		for range 50 {
			hurried, cancel := context.WithCancel(ctx)
			time.AfterFunc(ms+ms/2, cancel)
			_, err := l.Allow(hurried, "alice")
			require.ErrorIs(t, err, context.Canceled)
			time.Sleep(ms)
		}
		passALife()
		assert.Equal(t, 8, charged(t, pool, plenty))
	})
}

func TestALateFetchLeavesOnlyTheChargeOfACallThatFailedOpen(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", plenty, WithPrefetch(), WithFailOpen(), WithTimeout(second))
		admitTimes(t, l, 8)
		pool.replyDelay.Store(int64(1400 * ms))
		require.True(t, admitTimes(t, l, 1).Degraded)
		require.NoError(t, Flush(ctx, pool))
		assert.Equal(t, 9, charged(t, server, plenty))
	})
}

func TestAnAllotmentsRefundOutlastsAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		admitTimes(t, build(t, pool, "test", plenty, WithPrefetch()), 9)
		f.set(network{refuses: true})
		time.Sleep(15*second + 100*ms)
		require.Equal(t, 9+4, charged(t, f.server, plenty))
		endOutage(f)
		assert.Equal(t, 9, charged(t, pool, plenty))
	})
}

func TestAskingAgainHasTheSameTimeout(t *testing.T) {
	for name, c := range map[string]struct{ calls, usedElsewhere, cost int }{
		"after giving an allotment back": {calls: 9, usedElsewhere: 1, cost: 990},
		"after a fetch that did not fit": {calls: 8, usedElsewhere: 990, cost: 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				policy := Policy{Window(1000, hour)}
				l := build(t, pool, "test", policy, WithPrefetch(), WithTimeout(second))
				admitTimes(t, l, c.calls)
				admit(t, build(t, anotherProcess(pool), "test", policy).For("alice").Cost(c.usedElsewhere))
				f.set(network{delay: 700 * ms})
				took := timed(func() {
					_, err := l.AllowN(ctx, "alice", c.cost)
					assert.ErrorIs(t, err, ErrUnavailable)
				})
				assert.LessOrEqual(t, took, second)
			})
		})
	}
}

func TestAnOutageIsSeenWithinOneLife(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithPrefetch(), WithFallback(1000))
		user := build(t, pool, "user", plenty)
		admitTimes(t, l, 9)
		f.set(network{refuses: true})
		for range 10 {
			_, err := AllowAll(ctx, l.For("alice"), user.For("bob"))
			require.ErrorIs(t, err, ErrUnavailable)
		}
		res := admitTimes(t, l, 1)
		assert.False(t, res.Degraded)
		assert.Equal(t, million-10, res.Remaining, "the calls that failed have put their units back")

		passALife()
		assert.True(t, admitTimes(t, l, 1).Degraded)
		assert.Equal(t, 999, untilRefused(t, l))
	})
}

func TestAPanicDuringAFetchDoesNotEndPrefetching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		pool := memory.NewPool(memory.WithClock(func() time.Time {
			if broken.Swap(false) {
				panic("the clock")
			}
			return time.Now()
		}))
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 8)
		broken.Store(true)
		assert.Panics(t, func() { admitTimes(t, l, 1) })
		admitTimes(t, l, 9)
		assert.Equal(t, 17+4, charged(t, pool, plenty))
	})
}

func TestAnAllotmentOutlivesItsLimiterAndThenFreesThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := memory.NewPool()
		admitTimes(t, build(t, pool, "test", plenty, WithPrefetch()), 9)
		runtime.GC()
		admit(t, build(t, pool, "test", plenty).For("alice").Cost(million-9))

		admitTimes(t, build(t, pool, "other", plenty, WithPrefetch()), 9)
		dropped := weak.Make(pool)
		passALife()
		runtime.GC()
		assert.Nil(t, dropped.Value())
	})
}

func TestNoFetchStartsBesideAReset(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 8)
		pool.startLate(100*ms, func() { assert.NoError(t, l.Reset(ctx, "alice")) })
		admitTimes(t, l, 1)
		passALife()
		assert.Equal(t, 1, charged(t, pool, plenty))
	})
}

func TestAnUpdateWhoseReplyIsLostEndsTheAllotment(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Window(1000, hour)}, WithPrefetch())
		admitTimes(t, l, 9)
		f.set(network{loses: true})
		require.ErrorIs(t, l.Charge(ctx, "alice", 1000), ErrUnavailable)
		synctest.Wait()
		f.set(network{})
		assert.Zero(t, untilRefused(t, l))
	})
}

func TestARefusalIsAskedAgainIfAnAllotmentCameOrWentMeanwhile(t *testing.T) {
	for name, c := range map[string]struct {
		before    int // calls
		meanwhile func(*testing.T, *Limiter)
		lateReply time.Duration
	}{
		"one ended":   {9, func(*testing.T, *Limiter) { passALife() }, 2 * second},
		"one arrived": {8, func(t *testing.T, l *Limiter) { admitTimes(t, l, 1) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
				pool := newLagging(server)
				l := build(t, pool, "test", Policy{Window(1000, hour)}, WithPrefetch())
				admitTimes(t, l, c.before)
				pool.callDelay.Store(int64(100 * ms))
				pool.replyDelay.Store(int64(c.lateReply))
				var res Result
				var costly sync.WaitGroup
				costly.Go(func() { res = askAll(t, l.For("alice").Cost(1000-9)) })
				synctest.Wait()
				c.meanwhile(t, l)
				costly.Wait()
				assert.True(t, res.Allowed)
			})
		})
	}
}
