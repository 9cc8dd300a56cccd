package apitest

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// million is the limit of plenty.
const million = 1_000_000

// anotherProcess returns another pool on the same store.
func anotherProcess(pool Pool) Pool {
	if local, ok := pool.(*memory.Pool); ok {
		return &struct{ *memory.Pool }{local}
	}
	return &tap{Pool: pool}
}

// charged returns what the store counts against the first rule, with any allotments.
func charged(t require.TestingT, pool Pool, policy Policy) int {
	status := peek(t, build(t, anotherProcess(pool), "test", policy), "alice").Rules[0]
	return status.Limit - status.Remaining
}

// admitTimes makes n calls for alice, which must be admitted, and returns the last result.
func admitTimes(t require.TestingT, l *Limiter, n int) (last Result) {
	for range n {
		last = admit(t, l.For("alice"))
	}
	return last
}

// untilRefused makes calls for alice, and returns how many were admitted.
func untilRefused(t require.TestingT, l *Limiter) (admitted int) {
	for allow(t, l, "alice").Allowed {
		admitted++
	}
	return admitted
}

// passALife lets every allotment end, and its refund arrive.
func passALife() {
	time.Sleep(second)
	synctest.Wait()
}

// withEachPrefetchedLimit is asTimePasses for each kind of limit that is prefetched, with room for a million.
func withEachPrefetchedLimit(t *testing.T, test func(t *testing.T, pool Pool, policy Policy)) {
	for name, limit := range map[string]Limit{
		"window": Window(1e6, hour), "daily": Daily(1e6, shanghai), "monthly": Monthly(1e6, time.UTC),
		"between": Between(1e6, time.Unix(0, 0), noon), "bucket": Bucket(1e6, 400*day, 1e6),
	} {
		t.Run(name, func(t *testing.T) {
			asTimePasses(t, func(t *testing.T, pool Pool) { test(t, pool, Policy{limit}) })
		})
	}
}

func TestAHotCounterIsPaidInAdvanceAndEndsUpExact(t *testing.T) {
	t.Parallel()
	withEachPrefetchedLimit(t, func(t *testing.T, pool Pool, policy Policy) {
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 8)
		assert.Equal(t, 8, charged(t, pool, policy))
		admitTimes(t, l, 1)
		assert.Equal(t, 9+4, charged(t, pool, policy), "half of the recent units are fetched")

		for admitted := 10; admitted <= 100; admitted++ {
			require.Equal(t, million-admitted, admitTimes(t, l, 1).Remaining)
			require.Equal(t, []int{1e6 - admitted}, left(t, l, "alice"))
			require.GreaterOrEqual(t, charged(t, pool, policy), admitted)
		}
		time.Sleep(999 * ms)
		assert.Greater(t, charged(t, pool, policy), 100)
		time.Sleep(ms)
		synctest.Wait()
		assert.Equal(t, 100, charged(t, pool, policy))
	})
}

// countingCalls runs a test in a bubble, with a pool on miniredis that counts its script calls.
func countingCalls(t *testing.T, test func(t *testing.T, pool *tap)) {
	inBubble(t, func(t *testing.T, _ *fake, pool *redis.Pool) { test(t, &tap{Pool: pool}) })
}

func TestAHotCounterNeedsFewRoundTrips(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		for range 10_000 {
			admitTimes(t, l, 1)
			time.Sleep(ms)
		}
		assert.Less(t, pool.calls.Load(), int64(70))
		passALife()
		assert.Equal(t, 10_000, charged(t, pool, plenty))
	})
}

func TestWhatIsNotPrefetched(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy Policy
		pause  time.Duration
	}{
		"a limit below 128":           {policy: Policy{Window(127, hour)}},
		"a burst below 128":           {policy: Policy{Bucket(1, hour, 127)}},
		"five calls a second":         {policy: plenty, pause: 200 * ms},
		"a sliding window":            {policy: Policy{Sliding(10_000, hour)}},
		"slots":                       {policy: Policy{Concurrent(10_000, hour)}},
		"a shadow":                    {policy: Policy{Window(1e6, hour).Shadow()}},
		"limits that share a counter": {policy: Policy{Window(2e6, hour), hidden(Window(1e6, hour))}},
	} {
		t.Run(name, func(t *testing.T) {
			asTimePasses(t, func(t *testing.T, pool Pool) {
				l := build(t, pool, "test", c.policy, WithPrefetch())
				for admitted := 1; admitted <= 40; admitted++ {
					admitTimes(t, l, 1)
					require.Equal(t, admitted, charged(t, pool, c.policy))
					time.Sleep(c.pause)
				}
			})
		})
	}
}

func TestADecisionWithACodeIsNotPrefetched(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		sharded := Sharded(pool)
		l := build(t, sharded, "test", plenty, WithPrefetch())
		codes := buildCodes(t, sharded, CodesConfig{Sends: Policy{Unlimited()}})
		admitTimes(t, l, 9)
		for i := 1; i <= 20; i++ {
			_, err := codes.Issue(ctx, login, l.For("alice"))
			require.NoError(t, err)
			require.Equal(t, 9+4+i, charged(t, pool, plenty))
		}
	})
}

func TestABlockIsNeverLate(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1e6, hour), Blocklist()}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 100)
		require.NoError(t, build(t, anotherProcess(pool), "test", policy).Block(ctx, "alice", minute))
		res := allow(t, l, "alice")
		assert.Equal(t, "blocked", res.Rule)
		assert.Equal(t, million-100, res.Rules[0].Remaining)
		passALife()
		assert.Equal(t, 100, charged(t, pool, policy))
	})
}

func TestAnAllotmentIsAtMostAThirtySecondOfTheRoom(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(640, hour)}
		l := build(t, pool, "test", policy, WithPrefetch())
		before, largest := 0, 0
		for admitted := 1; admitted <= 640; admitted++ {
			admitTimes(t, l, 1)
			after := charged(t, pool, policy)
			fetched := after - before - 1
			require.LessOrEqual(t, fetched, (640-before)/32)
			before, largest = after, max(largest, fetched)
		}
		assert.Equal(t, 18, largest)
		assert.False(t, allow(t, l, "alice").Allowed)
	})
}

func TestAnAllotmentEndsWithItsWindow(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(10_000, 10*second)}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 1)
		time.Sleep(9900 * ms)
		admitTimes(t, l, 200)
		time.Sleep(50 * ms)
		assert.Equal(t, 50*ms, admitTimes(t, l, 1).RefillAfter)
		require.Greater(t, charged(t, pool, policy), 202)

		time.Sleep(50 * ms)
		res := admitTimes(t, l, 1)
		assert.Equal(t, 9999, res.Remaining)
		assert.Equal(t, 10*second, res.RefillAfter)
		passALife()
		assert.Equal(t, 1, charged(t, pool, policy))
	})
}

func TestAnAllotmentOfAShortSpanLivesForAQuarterOfIt(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(10_000, 400*ms)}
		admitTimes(t, build(t, pool, "test", policy, WithPrefetch()), 9)
		time.Sleep(99 * ms)
		assert.Equal(t, 13, charged(t, pool, policy))
		time.Sleep(ms)
		synctest.Wait()
		assert.Equal(t, 9, charged(t, pool, policy))
	})
}

func TestOnlyALimiterWithTheOptionAndTheSameLimitSpendsAnAllotment(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		admitTimes(t, build(t, pool, "test", plenty, WithPrefetch()), 9)
		assert.Equal(t, million-14, admitTimes(t, build(t, pool, "test", plenty), 1).Remaining)
		assert.Equal(t, 2*million-11, admitTimes(t, build(t, pool, "test", Policy{Window(2e6, hour)}, WithPrefetch()), 1).Remaining)
		assert.Equal(t, 15, charged(t, pool, plenty))

		assert.Equal(t, million-12, admitTimes(t, build(t, pool, "test", plenty, WithPrefetch()), 1).Remaining)
		assert.Equal(t, 15, charged(t, pool, plenty))
	})
}

func TestARefusalGivesTheAllotmentBackAndAsksAgain(t *testing.T) {
	for name, opts := range map[string][]Option{"with the option": {WithPrefetch()}, "without it": nil} {
		t.Run(name, func(t *testing.T) {
			asTimePasses(t, func(t *testing.T, pool Pool) {
				policy := Policy{Window(1000, hour)}
				admitTimes(t, build(t, pool, "test", policy, WithPrefetch()), 9)
				res := admit(t, build(t, pool, "test", policy, opts...).For("alice").Cost(991))
				assert.Zero(t, res.Remaining)
				assert.Equal(t, 1000, charged(t, pool, policy))
			})
		})
	}
}

func TestAFetchThatDoesNotFitIsAskedAgainWithItsOwnCost(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1000, hour)}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 8)
		admit(t, build(t, anotherProcess(pool), "test", policy).For("alice").Cost(990))
		assert.Equal(t, 2, untilRefused(t, l))
	})
}

func TestAHigherLimitThatUsesTheRoomEndsTheAllotmentOfALowerOne(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		lower := build(t, pool, "test", Policy{Window(1000, hour)}, WithPrefetch())
		admitTimes(t, lower, 9)
		admit(t, build(t, pool, "test", plenty).For("alice").Cost(990))
		assert.Equal(t, 1, untilRefused(t, lower))
	})
}

func TestAnotherLimitsRefusalPutsTheUnitsBack(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		global := build(t, pool, "test", plenty, WithPrefetch())
		user := build(t, pool, "user", Policy{Window(1, hour)})
		admitTimes(t, global, 9)
		assert.Equal(t, million-10, admit(t, user.For("bob"), global.For("alice")).Rules[1].Remaining)

		pool.calls.Store(0)
		for range 20 {
			res := askAll(t, user.For("bob"), global.For("alice"))
			require.False(t, res.Allowed)
			require.Equal(t, million-10, res.Rules[1].Remaining)
		}
		admitTimes(t, global, 3)
		assert.EqualValues(t, 20, pool.calls.Load())
		assert.Equal(t, 13, charged(t, pool, plenty))
	})
}

func TestARefundGivesBackOnlyTheUnitsOfItsOwnCall(t *testing.T) {
	t.Parallel()
	withEachPrefetchedLimit(t, func(t *testing.T, pool Pool, policy Policy) {
		l := build(t, pool, "test", policy, WithPrefetch())
		fetched := admitTimes(t, l, 9)
		paid := admitTimes(t, l, 1)
		require.NoError(t, fetched.Refund(ctx))
		assert.Equal(t, 9, charged(t, pool, policy))
		require.NoError(t, paid.Refund(ctx))
		assert.Equal(t, 8, charged(t, pool, policy))
	})
}

func TestAnUpdateByAnyLimiterOnThePoolEndsTheAllotmentAndCoolsTheCounter(t *testing.T) {
	for name, c := range map[string]struct {
		update func(l *Limiter, res Result) error
		want   int
	}{
		"Charge": {func(l *Limiter, _ Result) error { return l.Charge(ctx, "alice", 5) }, 105},
		"Reset":  {func(l *Limiter, _ Result) error { return l.Reset(ctx, "alice") }, 0},
		"Settle": {func(l *Limiter, res Result) error { return res.Settle(ctx, l.For("alice").Cost(3)) }, 102},
	} {
		t.Run(name, func(t *testing.T) {
			asTimePasses(t, func(t *testing.T, pool Pool) {
				l := build(t, pool, "test", plenty, WithPrefetch())
				last := admitTimes(t, l, 100)
				require.NoError(t, c.update(build(t, pool, "test", plenty), last))
				assert.Equal(t, c.want, charged(t, pool, plenty))
				admitTimes(t, l, 8)
				assert.Equal(t, c.want+8, charged(t, pool, plenty))
			})
		})
	}
}

func TestAnotherProcessSeesAResetWithinOneLife(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1000, hour)}
		l := build(t, pool, "test", policy, WithPrefetch())
		desk := build(t, anotherProcess(pool), "test", policy)
		admitTimes(t, l, 9)
		require.NoError(t, desk.Reset(ctx, "alice"))
		assert.Equal(t, 1000+4, untilRefused(t, l), "the old allotment is spent in the new window")

		require.NoError(t, desk.Reset(ctx, "alice"))
		passALife()
		admitTimes(t, l, 100)
		require.NoError(t, desk.Reset(ctx, "alice"))
		passALife()
		assert.Equal(t, 1000, untilRefused(t, l))
	})
}

func TestProcessesThatOfferThreeTimesTheLimitGetAlmostAllOfIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const limit, processes, windows = 10_000, 8, 3
		pool := memory.NewPool()
		var limiters []*Limiter
		for range processes {
			limiters = append(limiters, build(t, anotherProcess(pool), "test", Policy{Window(limit, second)}, WithPrefetch()))
		}
		for window := range windows {
			admitted := 0
			for call := range 3 * limit {
				if allow(t, limiters[call%processes], "alice").Allowed {
					admitted++
				}
				if call%30 == 29 {
					time.Sleep(ms)
				}
			}
			assert.LessOrEqual(t, admitted, limit, "window %d", window)
			assert.GreaterOrEqual(t, admitted, limit*99/100, "window %d", window)
		}
	})
}

func TestAHotCounterStaysHotAmongManyColdOnes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		pool := memory.NewPool()
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 8)
		for i := range 200_000 {
			require.Equal(t, million-1, allow(t, l, fmt.Sprint("cold", i)).Remaining)
		}
		admitTimes(t, l, 1)
		assert.Equal(t, 13, charged(t, pool, plenty))
	})
}

func TestPeekingNeitherHeatsACounterNorFetches(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		for range 20 {
			peek(t, l, "alice")
		}
		admitTimes(t, l, 8)
		assert.Equal(t, 8, charged(t, pool, plenty))

		admitTimes(t, l, 5) // the first fetches an allotment, and the others spend it
		assert.Equal(t, []int{million - 13}, left(t, l, "alice"))
		assert.Equal(t, 13, charged(t, pool, plenty))
	})
}

func TestTheCountsOfRecentCallsHalveTwiceInALife(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		admit(t, l.For("alice").Cost(1000))
		admitTimes(t, l, 5)
		time.Sleep(500 * ms)
		admitTimes(t, l, 5) // with the 3 that still count, it is hot
		assert.Equal(t, 1010, charged(t, pool, plenty))
		admitTimes(t, l, 1)
		assert.Equal(t, 1011+(1005/2+6)/2, charged(t, pool, plenty))
	})
}

func TestABucketsResultStaysInRangeWhileItRefillsUnderAnAllotment(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Bucket(10_000, second, 10_000)}
		l := build(t, pool, "test", policy, WithPrefetch())
		admitTimes(t, l, 100)
		time.Sleep(100 * ms)
		assert.Equal(t, ms, admitTimes(t, l, 1).RefillAfter)

		peek(t, build(t, pool, "test", policy), "alice") // the store now says that it is full
		full := peek(t, l, "alice")
		assert.Equal(t, 10_000, full.Remaining)
		assert.Zero(t, full.RefillAfter)
		assert.Equal(t, 9999, admitTimes(t, l, 1).Remaining)
	})
}

func TestCostlyCallsThatAreRefusedAddFewRoundTrips(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		for range 100 {
			admitTimes(t, l, 1)
			require.False(t, askAll(t, l.For("alice").Cost(million)).Allowed)
		}
		assert.Less(t, pool.calls.Load(), int64(250))
	})
}

func TestNoAllotmentIsSpentInTheLastMillisecondOfItsWindow(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Window(1000, 10*second)}, WithPrefetch())
		admitTimes(t, l, 1)
		time.Sleep(9900*ms + 900*time.Microsecond) // the store's clock does not see the fraction
		admitTimes(t, l, 9)
		time.Sleep(99*ms + 100*time.Microsecond)
		assert.Equal(t, 999, admitTimes(t, l, 1).Remaining)
	})
}

func TestAnAllotmentEndsWithItsSpanThoughItsKeyLastsLonger(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l := build(t, pool, "test", Policy{Between(1e6, noon.Add(-hour), noon.Add(500*ms))}, WithPrefetch())
		admitTimes(t, l, 8)
		server := pool.Pool.(*redis.Pool)
		key := keys(t, server)[0]
		do(t, server, "PEXPIRE", key, 1400) // as a migration can do
		admitTimes(t, l, 1)
		time.Sleep(500 * ms)
		synctest.Wait()
		assert.Equal(t, []byte("9"), do(t, server, "GET", key))
	})
}

// Some web frameworks reuse the bytes of a request's strings once it has been answered.
func TestAnAllotmentKeepsItsOwnCopyOfTheSubject(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l, buffer := build(t, pool, "test", plenty, WithPrefetch()), []byte("alice")
		for range 9 {
			admit(t, l.For(unsafe.String(&buffer[0], len(buffer))))
		}
		copy(buffer, "bobby")
		passALife()
		assert.Equal(t, 9, charged(t, pool, plenty))
	})
}
