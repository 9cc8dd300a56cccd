package apitest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// pace has each limiter wait in so many loops for a time, and returns when each call was admitted, in order.
func pace(t *testing.T, length time.Duration, loops int, limiters ...*Limiter) (admitted []time.Duration) {
	var mu sync.Mutex
	began := time.Now()
	atOnce(loops*len(limiters), func(i int) bool {
		for time.Since(began) < length {
			res := waitFor(t, limiters[i%len(limiters)].For("all"))
			assert.Zero(t, res.RetryAfter)
			mu.Lock()
			admitted = append(admitted, time.Since(began))
			mu.Unlock()
		}
		return true
	})
	return admitted
}

// checkRate checks that the calls of the last second before the end had 98% of a bucket's
// rate, and that no calls ever had more than the bucket allows, to the millisecond.
func checkRate(t *testing.T, admitted []time.Duration, end time.Duration, perSecond, burst int) {
	t.Helper()
	first, _ := slices.BinarySearch(admitted, end-second)
	last, _ := slices.BinarySearch(admitted, end)
	assert.GreaterOrEqual(t, last-first, perSecond*98/100)
	var fullAt time.Duration // of a bucket in which a unit refills in a second, on a clock that is perSecond times as fast
	for _, at := range admitted {
		now := at * time.Duration(perSecond)
		fullAt = max(fullAt, now) + second
		require.LessOrEqual(t, fullAt-now, time.Duration(burst)*second+time.Duration(perSecond)*ms, "too many at %v", at)
	}
}

func TestWaitersInTwoPoolsReachABucketsRateAndNeverPassIt(t *testing.T) {
	for _, c := range []struct {
		perSecond, burst, loops int
		roundTrip               time.Duration
	}{
		{100, 1, 4, 5 * ms}, {100, 1, 4, 30 * ms}, {100, 1, 40, 30 * ms}, {100, 5, 12, 60 * ms}, {900, 1, 40, 30 * ms}, {5, 1, 1, 90 * ms},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
				policy := Policy{Bucket(c.perSecond, second, c.burst)}
				one, other := build(t, distant(server, c.roundTrip), "test", policy), build(t, distant(server, c.roundTrip), "test", policy)
				checkRate(t, pace(t, 2*second, c.loops, one, other), 2*second, c.perSecond, c.burst)
			})
		})
	}
}

func TestOneWaiterReachesARateThatIsNoWholeNumberOfMilliseconds(t *testing.T) {
	beside := Policy{Window(1e6, hour), Daily(1e6, time.UTC), Concurrent(10_000, hour), Blocklist(), Cooldown(hour).Shadow()}
	policy := Policy{Bucket(900, second, 1)}
	for name, open := range map[string]func(t *testing.T) *Limiter{
		"alone":              func(t *testing.T) *Limiter { return build(t, memory.NewPool(), "test", policy, WithRefusalCache(10)) },
		"beside other rules": func(t *testing.T) *Limiter { return build(t, memory.NewPool(), "test", append(beside, policy...)) },
		"on a share": func(t *testing.T) *Limiter {
			return build(t, deadPool(), "test", Policy{Bucket(1800, second, 2)}, WithFallback(2))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { checkRate(t, pace(t, 2*second, 1, open(t)), 2*second, 900, 1) })
		})
	}
}

func TestManyWaitersInOnePoolReachTheRateFromFarAway(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		far := distant(server, 60*ms)
		pool := &redis.Pool{MaxIdle: 32, Dial: func() (redis.Conn, error) { return far.GetContext(ctx) }}
		l := build(t, pool, "test", Policy{Bucket(100, second, 1)})
		checkRate(t, pace(t, 3*second, 60, l), 3*second, 100, 1)
	})
}

func TestPrefetchedUnitsAreNeverChargedEarly(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		policy := Policy{Bucket(20_000, second, 1000)}
		l, other := build(t, server, "test", policy, WithPrefetch()), build(t, &tap{Pool: server}, "test", policy)
		for range 8 { // the next call fetches
			waitFor(t, l.For("all"))
		}
		require.NoError(t, other.Charge(ctx, "all", 1500))
		result := startWaiter(ctx, l.For("all"))
		assert.False(t, allow(t, l, "all").Allowed, "no allotment was fetched into the debt")
		_, err := result()
		assert.NoError(t, err)
	})
}

func TestNoWaiterIsChargedBeforeItsBucketIsNearlyFull(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Bucket(100, second, 6)})
		inTurn(21, func(i int) {
			if i < 20 {
				waitFor(t, l.For("all"))
				return
			}
			assert.Equal(t, 11, usageOf(t, l, "all")[0].Used, "the last was charged at a debt of 100 ms")
		})
	})
}

func TestAnAllowInTheBatchOfAWaiterIsNotChargedEarly(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		l := build(t, distant(server, 2*ms), "test", Policy{Bucket(10, second, 1), Window(9, hour)})
		atOnce(40, func(i int) bool { return allow(t, l, fmt.Sprint(i)).Allowed })
		inTurn(40, func(i int) {
			if subject := fmt.Sprint(i); i%2 == 0 {
				waitFor(t, l.For(subject))
			} else {
				assert.False(t, allow(t, l, subject).Allowed)
			}
		})
		for i := range 40 {
			assert.Equal(t, 7+i%2, left(t, l, fmt.Sprint(i))[1], i)
		}
	})
}

// startWaiter starts a Wait in a bubble. Its result comes when the function is called.
func startWaiter(ctx context.Context, reqs ...Request) func() (Result, error) {
	var res Result
	var err error
	var done sync.WaitGroup
	done.Go(func() { res, err = WaitAll(ctx, reqs...) })
	synctest.Wait()
	return func() (Result, error) {
		done.Wait()
		return res, err
	}
}

func TestAWaiterIsChargedEarlyOnlyWhereThatBreaksNoLimit(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		for i, c := range []struct {
			beside Limit
			early  bool
		}{
			{Unlimited(), true}, {Sliding(9, hour).Shadow(), true}, {Concurrent(9, second), true}, {Concurrent(9, 100*ms), false},
			{Sliding(9, hour), false}, {Bucket(9, hour, 9), false}, {Cooldown(ms), false}, {Backoff(hour, 0), false},
		} {
			l := build(t, pool, fmt.Sprint("test", i), Policy{Window(9, day), Bucket(20, second, 1), c.beside})
			allow(t, l, "alice")
			took := timed(func() {
				result := startWaiter(ctx, l.For("alice"))
				assert.Equal(t, c.early, left(t, l, "alice")[0] == 7, i)
				res, err := result()
				require.NoError(t, err)
				assert.Equal(t, []time.Duration{day - 50*ms, 50 * ms}, []time.Duration{res.Rules[0].RefillAfter, res.Rules[1].RefillAfter}, i)
			})
			assert.Equal(t, 50*ms, took, i)
		}
	})
}

func TestWaitersThatABucketCannotHoldDoNotAskTogether(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		l := build(t, distant(server, 30*ms), "test", Policy{Bucket(100, second, 1), Sliding(1000, hour)})
		require.NoError(t, l.Charge(ctx, "all", 30))
		ended := inTurn(20, func(i int) {
			time.Sleep(time.Duration(i) * 5 * ms)
			waitFor(t, l.For("all"))
		})
		assert.IsIncreasing(t, ended)
	})
}

func TestAWaiterIsNotChargedEarlyAcrossShardsOrBeyondItsDeadline(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		l := build(t, Sharded(server), "test", Policy{Bucket(20, second, 1)})
		allow(t, l, "alice")
		hurried, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		res, err := l.Wait(hurried, "alice")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 50*ms, res.RetryAfter)

		result := startWaiter(ctx, l.For("alice"), l.For("bob"))
		assert.Equal(t, 50*ms, peek(t, l, "alice").RetryAfter)
		_, err = result()
		assert.NoError(t, err)
	})
}

func TestAWaiterIsNotChargedIfItsDeadlineWouldEndTheSleep(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		policy := Policy{Bucket(20, second, 1), Window(9, hour)}
		pool := distant(server, 10*ms)
		l := build(t, pool, "test", policy)
		giveUp := func(subject string) {
			hurried, cancel := context.WithTimeout(ctx, 45*ms) // the wait is 40 ms, and the reply takes 10
			defer cancel()
			res, err := l.Wait(hurried, subject)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, []any{false, 40 * ms, 8}, []any{res.Allowed, res.RetryAfter, res.Rules[1].Remaining})
			assert.NoError(t, hurried.Err(), "it gave up at once")
			require.NoError(t, Flush(ctx, pool))
			assert.Equal(t, 8, left(t, l, subject)[1])
		}
		allow(t, l, "first")
		giveUp("first") // the round trip is not known yet, so this one is charged and refunded
		time.Sleep(second)
		waitFor(t, l.For("later"))
		giveUp("later")
		assert.LessOrEqual(t, peek(t, l, "later").RetryAfter, 20*ms, "the bucket was not charged either")
	})
}

func TestWaitersWithDeadlinesKeepTheRateUnderOverload(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		l := build(t, distant(server, 4*ms), "test", Policy{Bucket(100, second, 1)})
		admitted := atOnce(1000, func(i int) bool {
			time.Sleep(time.Duration(i) * 2007 * time.Microsecond) // five times the rate, for two seconds
			hurried, cancel := context.WithTimeout(ctx, 300*ms)
			defer cancel()
			res, _ := l.Wait(hurried, "all")
			return res.Allowed
		})
		assert.InDelta(t, 220, admitted, 11, "the bucket allows 231 by the last deadline")
	})
}

func TestACancelledSleeperGetsAllBackButTheBucketsUnits(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Bucket(20, second, 1), Window(9, hour), Concurrent(9, hour), Bucket(9, hour, 9).Shadow()})
		allow(t, l, "alice")
		waiting, cancel := context.WithCancel(ctx)
		result := startWaiter(waiting, l.For("alice"))
		cancel()
		res, err := result()
		assert.Equal(t, context.Canceled, err)
		assert.Zero(t, res)
		require.NoError(t, Flush(ctx, pool))
		assert.Equal(t, []int{0, 8, 8, 8}, left(t, l, "alice"))
		assert.Equal(t, 100*ms, peek(t, l, "alice").RetryAfter)
	})
}

func TestAnEarlyChargeInALateReplyStaysOnTheBucket(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		policy := Policy{Bucket(10, second, 1), Window(9, hour)}
		near, far := build(t, server, "test", policy), distant(server, 20*ms)
		l := build(t, far, "test", policy)
		allow(t, near, "alice")
		waiting, cancel := context.WithCancel(ctx)
		time.AfterFunc(15*ms, cancel)
		_, err := l.Wait(waiting, "alice")
		assert.Equal(t, context.Canceled, err)
		took := 15*ms + timed(func() { require.NoError(t, Flush(ctx, far)) })
		assert.Equal(t, []int{0, 8}, left(t, near, "alice"))
		assert.Equal(t, 200*ms-took, peek(t, near, "alice").RetryAfter)
	})
}

func TestTheRefundOfAnEarlyChargeIsThatOfOneOnTime(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		for work, wait := range map[time.Duration]time.Duration{0: 0, 300 * ms: 0, second: second} {
			l := build(t, pool, fmt.Sprint("test", work), Policy{Bucket(1, second, 1)})
			allow(t, l, "alice")
			res := waitFor(t, l.For("alice"))
			time.Sleep(work)
			allow(t, l, "alice") // admitted only if the unit has refilled
			require.NoError(t, res.Refund(ctx))
			assert.Equal(t, wait, peek(t, l, "alice").RetryAfter, work)
		}
	})
}

func TestTheRefundOfAnEarlyChargeCreditsNoRounding(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Bucket(3, second, 1)})
		allow(t, l, "alice")
		res := waitFor(t, l.For("alice"))
		next := startWaiter(ctx, l.For("alice"))
		time.Sleep(240 * ms) // the next is charged by now
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, 334*ms, peek(t, l, "alice").RetryAfter, "the next one's unit is whole")
		_, err := next()
		assert.NoError(t, err)
	})
}
