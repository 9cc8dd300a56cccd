package apitest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
)

func TestWaitGivesUpAtOnceWhenTheDeadlineIsTooNear(t *testing.T) {
	l := build(t, startEmbedded(t, noon).Pool(), "test", Policy{Cooldown(2 * hour)})
	patient, cancel := context.WithTimeout(ctx, hour)
	defer cancel()
	res, err := l.Wait(patient, "alice")
	require.NoError(t, err)
	require.True(t, res.Allowed)

	res, err = l.Wait(patient, "alice")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, ErrUnavailable)
	assert.Equal(t, 2*hour, res.RetryAfter)
}

func TestWaitEndsWhenCancelled(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Cooldown(hour)}, WithFailOpen())
	allow(t, l, "alice")
	waiting, cancel := context.WithCancel(ctx)
	pool.around = func(_ []any, run func() (any, error)) (any, error) {
		defer cancel()
		return run()
	}
	res, err := l.Wait(waiting, "alice")
	assert.ErrorIs(t, err, context.Canceled)
	assert.False(t, res.Allowed)
}

func TestWaitersDoNotStampede(t *testing.T) {
	const waiters = 60
	server := redistest.Start(t)
	l := build(t, server.Pool(), "test", Policy{Cooldown(5 * ms)})
	assert.Equal(t, waiters, atOnce(waiters, func(int) bool {
		res, err := l.Wait(ctx, "alice")
		return err == nil && res.Allowed
	}))
	// Each decision reads the key's life once. If all woke for each opening,
	// there would be 1,830.
	assert.Less(t, server.CommandCount("pttl"), 5*waiters)
}

func TestASleepingWaiterReturnsAsSoonAsItIsCancelled(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Cooldown(hour)})
		allow(t, l, "alice")
		atOnce(3, func(i int) bool {
			time.Sleep(time.Duration(i) * ms)
			waiting, cancel := context.WithCancel(ctx)
			after := []time.Duration{200 * ms, 100 * ms, 300 * ms}[i]
			time.AfterFunc(after, cancel)
			return assert.Equal(t, after, timed(func() {
				_, err := l.Wait(waiting, "alice")
				assert.ErrorIs(t, err, context.Canceled)
			}))
		})
	})
}

func TestAQueuedWaiterGivesUpOnceItsDeadlineIsTooNear(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *fake, pool *redis.Pool) {
		// The server's clock stands still, so the wait is 10 seconds whenever it is asked.
		l := build(t, pool, "test", Policy{Cooldown(10 * second)})
		allow(t, l, "alice")
		first, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { _, _ = l.Wait(first, "alice") }()
		time.Sleep(ms)

		hurried, stop := context.WithTimeout(ctx, 15*second)
		defer stop()
		res, err := l.Wait(hurried, "alice")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, hurried.Err(), "it did not sleep until the deadline")
		assert.Equal(t, 10*second, res.RetryAfter)
	})
}

func waitFor(t *testing.T, reqs ...Request) Result {
	res, err := WaitAll(ctx, reqs...)
	assert.NoError(t, err)
	assert.True(t, res.Allowed)
	return res
}

// inTurn starts n calls in a bubble, each when the one before has blocked. It
// returns when each of them ended, counting from the start.
func inTurn(n int, call func(i int)) []time.Duration {
	began, ended := time.Now(), make([]time.Duration, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() {
			call(i)
			ended[i] = time.Since(began)
		})
		synctest.Wait()
	}
	group.Wait()
	return ended
}

func TestWaitersAreServedInOrderOfArrivalWhateverTheirCosts(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Bucket(10, second, 20)}, storetest.LowerCase())
		admit(t, l.For("alice").Cost(18))
		costs := []int{20, 1, 7, 1, 1, 15, 2}
		ended := inTurn(len(costs), func(i int) {
			_, err := l.WaitN(ctx, []string{"alice", "ALICE"}[i%2], costs[i])
			assert.NoError(t, err)
		})
		assert.Equal(t, []time.Duration{1800 * ms, 1900 * ms, 2600 * ms, 2700 * ms, 2800 * ms, 4300 * ms, 4500 * ms}, ended)
	})
}

func TestWaitAllQueuesTheSameRequestsInAnyOrder(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		tokens, calls := build(t, pool, "tokens", Policy{Bucket(10, second, 10)}), build(t, pool, "calls", plenty)
		admit(t, tokens.For("alice").Cost(10))
		reqs := [][]Request{
			{tokens.For("alice").Cost(9), calls.For("alice")},
			{calls.For("alice"), tokens.For("alice")},
			{calls.For("bob"), tokens.For("bob")},
		}
		assert.Equal(t, []time.Duration{900 * ms, second, 0}, inTurn(len(reqs), func(i int) { waitFor(t, reqs[i]...) }))
		assert.Equal(t, 2, used(t, calls))
	})
}

func TestACostlyWaiterIsNotStarvedByCheapOnes(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Bucket(100, second, 50)})
		running, stop := context.WithTimeout(ctx, 3*second)
		defer stop()
		inTurn(3, func(i int) {
			for err := error(nil); i < 2 && err == nil; {
				_, err = l.Wait(running, "alice")
			}
			if i == 2 {
				time.Sleep(205 * ms)
				assert.LessOrEqual(t, timed(func() { waitFor(t, l.For("alice").Cost(10)) }), 120*ms)
				stop()
			}
		})
	})
}

func TestAResetLetsInAWaiterWhoWasToldAnHour(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(5, hour), Cooldown(200 * ms)}
		l := build(t, pool, "test", policy)
		for i, desk := range []*Limiter{l, build(t, pool, "test", policy)} {
			subject := strconv.Itoa(i)
			require.NoError(t, l.Charge(ctx, subject, 5))
			ended := inTurn(2, func(i int) {
				if i == 0 {
					waitFor(t, l.For(subject))
					return
				}
				time.Sleep(2300 * ms)
				assert.NoError(t, desk.Reset(ctx, subject))
				allow(t, desk, subject)
				hurried, cancel := context.WithTimeout(ctx, 700*ms)
				defer cancel()
				_, err := l.Wait(hurried, subject)
				assert.NoError(t, err)
			})
			assert.Less(t, ended[0], 3*second)
		}
	})
}

func TestTheFirstWaiterAsksEverySecondAndIsObservedOnce(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		var ops []string
		policy := Policy{Blocklist()}
		desk := build(t, pool, "test", policy)
		l := build(t, pool, "test", policy, WithRefusalCache(8), WithObserver(func(_ context.Context, e Event) { ops = append(ops, e.Op) }))
		for _, after := range []time.Duration{5 * ms, 7*second + 5*ms, 7*second + 995*ms} {
			require.NoError(t, desk.Block(ctx, "alice", hour))
			time.AfterFunc(after, func() { assert.NoError(t, desk.Unblock(ctx, "alice")) })
			assert.LessOrEqual(t, timed(func() { waitFor(t, l.For("alice")) }), after+second)
		}
		assert.Equal(t, []string{"wait", "wait", "wait"}, ops)
	})
}

func TestAsManyWaitersAsFitAreAdmittedTogether(t *testing.T) {
	const roundTrip = 10 * ms
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		l := build(t, distant(pool, roundTrip), "test", Policy{Window(60, 10*second), Concurrent(60, hour), Blocklist()})
		admit(t, l.For("alice").Cost(60))
		ended := inTurn(45, func(i int) {
			time.Sleep(time.Duration(i) * 50 * ms)
			waitFor(t, l.For("alice").Cost(1+i%3)) // the first 30 cost 60
		})
		for i, at := range ended {
			opens := time.Duration(1+i/30) * 10 * second
			assert.InDelta(t, opens+3*roundTrip, at, float64(5*roundTrip), "waiter %d", i)
		}
	})
}

func TestAWaiterInLineGetsErrNeverOrGivesUpAtOnce(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{hidden(Daily(100, london)), Bucket(1, second, 200)})
		require.NoError(t, build(t, pool, "test", Policy{Bucket(1, second, 200)}).Charge(ctx, "alice", 200))
		hurried, cancel := context.WithTimeout(ctx, 30*second)
		defer cancel()
		ended := inTurn(4, func(i int) {
			res, err := l.WaitN(hurried, "alice", []int{5, 201, 101, 60}[i])
			assert.ErrorIs(t, err, []error{nil, ErrNever, ErrNever, context.DeadlineExceeded}[i])
			assert.Equal(t, []time.Duration{0, 0, 0, minute}[i], res.RetryAfter)
			assert.Equal(t, i == 0, res.Allowed)
		})
		assert.Equal(t, []time.Duration{5 * second, 0, 0, 0}, ended)
	})
}

func TestAWaiterThatFitsIsNeverAdmittedWithoutPaying(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Window(10, minute)})
		admit(t, l.For("alice").Cost(5))
		hurried, cancel := context.WithTimeout(ctx, 10*second)
		defer cancel()
		inTurn(2, func(i int) {
			if i == 0 {
				waitFor(t, l.For("alice").Cost(10))
				return
			}
			res, err := l.Wait(hurried, "alice")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.False(t, res.Allowed)
			assert.Equal(t, []int{5}, left(t, l, "alice"))
		})
	})
}

func TestTheNextWaiterTakesOverFromOneThatLeaves(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		var panics atomic.Bool
		l := build(t, pool, "test", Policy{ruleOf(func(string, time.Time) Limit {
			if panics.Swap(false) {
				panic("a bug in the rule")
			}
			return Window(10, hour)
		})})
		admit(t, l.For("alice").Cost(5))
		leaving, cancel := context.WithCancel(ctx)
		time.AfterFunc(300*ms, cancel)
		time.AfterFunc(400*ms, func() { panics.Store(true) })
		ended := inTurn(3, func(i int) {
			switch i {
			case 0:
				_, err := l.WaitN(leaving, "alice", 10)
				assert.ErrorIs(t, err, context.Canceled)
			case 1:
				assert.Panics(t, func() { _, _ = l.WaitN(ctx, "alice", 10) })
			default:
				waitFor(t, l.For("alice"))
			}
		})
		assert.Equal(t, []time.Duration{300 * ms, 1300 * ms, 1300 * ms}, ended)
	})
}

func TestAWaiterNoticesAFreedSlotAndNeverGivesUpEarly(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		policy := Policy{Concurrent(1, hour).Named("calls"), Window(100, hour)}
		l, elsewhere := build(t, pool, "test", policy), build(t, pool, "test", policy)
		for _, after := range []time.Duration{ms, 777 * ms, 9 * second} {
			time.AfterFunc(after, admit(t, elsewhere.For("alice")).Hold(ctx))
			hurried, cancel := context.WithTimeout(ctx, 10*second)
			ended := inTurn(2, func(int) {
				res, err := l.Wait(hurried, "alice")
				assert.NoError(t, err)
				res.Hold(ctx)()
			})
			cancel()
			assert.LessOrEqual(t, ended[0], after+250*ms)
			assert.LessOrEqual(t, ended[1], ended[0]+250*ms)
		}

		admit(t, elsewhere.For("alice"))
		hurried, cancel := context.WithTimeout(ctx, 1234*ms)
		defer cancel()
		assert.Equal(t, []time.Duration{1234 * ms, 1234 * ms}, inTurn(2, func(int) {
			_, err := l.Wait(hurried, "alice")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}))
	})
}

func TestAWaiterForASlotStillGivesUpOnAnotherRule(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(1, day), Cooldown(hour).Named("concurrent")})
		admit(t, l.For("alice"))
		hurried, cancel := context.WithTimeout(ctx, minute)
		defer cancel()
		assert.Zero(t, timed(func() {
			_, err := l.Wait(hurried, "alice")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}))
	})
}

func TestEveryWaiterLearnsThatABetweenIsOver(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Between(1, time.Now(), time.Now().Add(1500*ms))})
		admit(t, l.For("alice"))
		assert.Equal(t, slices.Repeat([]time.Duration{1500 * ms}, 3), inTurn(3, func(int) {
			_, err := l.Wait(ctx, "alice")
			assert.ErrorIs(t, err, ErrNever)
		}))
	})
}

func TestWaitersInLineDoNotEachWaitOutAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Cooldown(hour)}, WithTimeout(second))
		admit(t, l.For("alice"))
		time.AfterFunc(500*ms, func() { f.set(network{silent: true}) })
		ended := inTurn(8, func(int) {
			_, err := l.Wait(ctx, "alice")
			assert.ErrorIs(t, err, ErrUnavailable)
		})
		assert.Less(t, slices.Max(ended), 4*second)
	})
}

func TestANewWaiterDoesNotOvertakeOneThatIsAskingAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Window(2, hour)})
		allow(t, l, "alice")
		f.set(network{delay: 100 * ms})
		waiting, cancel := context.WithCancel(ctx)
		time.AfterFunc(5*second, cancel)
		assert.Zero(t, atOnce(2, func(i int) bool {
			time.Sleep(time.Duration(i) * 1150 * ms) // the first one asks from 1,100 to 1,200 ms
			res, _ := l.WaitN(waiting, "alice", 2-i)
			return res.Allowed
		}))
	})
}

func TestAWaiterDoesNotQueueBehindThatOfAnotherLimiter(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		spent, roomy := build(t, pool, "spent", Policy{Cooldown(minute)}), build(t, pool, "roomy", plenty)
		allow(t, spent, "alice")
		var waiting sync.WaitGroup
		waiting.Go(func() { waitFor(t, spent.For("alice")) })
		time.Sleep(second)
		assert.Zero(t, timed(func() { waitFor(t, roomy.For("alice")) }))
		waiting.Wait()
	})
}
