package apitest

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

// slotsInUse reads a subject's slots in the limiter named "test", beyond its n too.
func slotsInUse(t *testing.T, pool Pool, subject string) int {
	return 100 - peek(t, build(t, pool, "test", Policy{Concurrent(100, hour)}), subject).Remaining
}

// staysAt checks the slots of alice 20 times in a span.
func staysAt(t *testing.T, pool Pool, slots int, span time.Duration) {
	t.Helper()
	for i := range 20 {
		time.Sleep(span / 20)
		synctest.Wait()
		require.Equal(t, slots, slotsInUse(t, pool, "alice"), "after %d twentieths of %v", i+1, span)
	}
}

func TestHoldRenewsUntilRelease(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(2, minute), Window(5, day)})
		release := admit(t, l.For("alice")).Hold(ctx)
		admit(t, l.For("alice")) // by a process that crashes
		time.Sleep(minute)
		staysAt(t, pool, 1, 5*minute)
		release()
		assert.Equal(t, []int{2, 3}, left(t, l, "alice"))
		staysAt(t, pool, 0, 2*minute)
	})
}

func TestAHoldThatBeginsLateKeepsItsSlot(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(1, minute)})
		for _, late := range []time.Duration{59 * second, 2 * minute} {
			res := admit(t, l.For("alice"))
			time.Sleep(late)
			release := res.Hold(ctx)
			staysAt(t, pool, 1, minute)
			release()
		}
	})
}

func TestTheShortestLeaseSetsThePace(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		pool = Sharded(pool)
		long := build(t, pool, "long", Policy{Concurrent(1, hour)})
		for _, lease := range []time.Duration{second, 20 * ms} {
			release := admit(t, long.For("a"), build(t, pool, "test", Policy{Concurrent(1, lease)}).For("alice"), long.For("z")).Hold(ctx)
			staysAt(t, pool, 1, 4*lease)
			release()
		}
		release := admit(t, build(t, pool, "test", Policy{Concurrent(1, ms)}).For("alice")).Hold(ctx)
		time.Sleep(5 * ms) // would never return if the renewals did not pause
		release()
	})
}

func TestASlotOutlastsItsContextUntilReleaseOrTheEndOfItsLease(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(1, minute)})
		gone, leave := context.WithCancel(ctx)
		release := admit(t, l.For("alice")).Hold(gone)
		leave()
		staysAt(t, pool, 1, 40*second)
		release()
		assert.Zero(t, slotsInUse(t, pool, "alice"))

		res := admit(t, l.For("alice"))
		release = res.Hold(gone)
		staysAt(t, pool, 1, minute-second)
		time.Sleep(second)
		assert.Zero(t, slotsInUse(t, pool, "alice"), "it was not renewed")
		defer release()
		defer res.Hold(ctx)()
		staysAt(t, pool, 1, 3*minute)
	})
}

func TestSlotsAreRenewedWhileTheContextOfAnyHoldLasts(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		res := admit(t, build(t, pool, "test", Policy{Concurrent(1, hour)}).For("alice"))
		short, cancelShort := context.WithTimeout(ctx, minute)
		defer cancelShort()
		long, cancelLong := context.WithTimeout(ctx, 3*hour+second)
		defer cancelLong()
		defer res.Hold(short)()
		defer res.Hold(long)()
		res.Hold(ctx)()
		staysAt(t, pool, 1, 4*hour-second)
		time.Sleep(second)
		assert.Zero(t, slotsInUse(t, pool, "alice"))
	})
}

func TestAHeldSlotThatLapsedIsTakenAgainBeyondTheLimit(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(1, minute)})
		first := admit(t, l.For("alice")).Hold(ctx)
		require.NoError(t, l.Reset(ctx, "alice"))
		second := admit(t, l.For("alice")).Hold(ctx)
		time.Sleep(minute)
		staysAt(t, pool, 2, minute)
		assert.Zero(t, allow(t, l, "alice").Remaining)
		first()
		assert.False(t, allow(t, l, "alice").Allowed)
		second()
		assert.Zero(t, slotsInUse(t, pool, "alice"))
	})
}

func TestRefundEndsAHoldAndSettleDoesNot(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(1, minute), Window(10, day)})
		res := admit(t, l.For("alice"))
		release := res.Hold(ctx)
		require.NoError(t, res.Refund(ctx))
		defer res.Hold(ctx)()
		staysAt(t, pool, 0, 2*minute)

		res = admit(t, l.For("alice"))
		release()
		release = res.Hold(ctx)
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(3)))
		staysAt(t, pool, 1, 2*minute)
		release()
		assert.Equal(t, []int{1, 7}, left(t, l, "alice"))
	})
}

func TestARenewalInFlightDoesNotOutliveItsHold(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var slow atomic.Bool
		sent := make(chan struct{})
		l := build(t, &tap{Pool: pool, around: func(_ []any, run func() (any, error)) (any, error) {
			if slow.Swap(false) {
				sent <- struct{}{}
				time.Sleep(50 * ms)
			}
			return run()
		}}, "test", Policy{Concurrent(1, minute)})
		for _, refund := range []bool{false, true} {
			res := admit(t, l.For("alice"))
			slow.Store(true)
			release := res.Hold(ctx)
			<-sent
			if refund {
				require.NoError(t, res.Refund(ctx))
			} else {
				release()
			}
			staysAt(t, pool, 0, second)
			release()
		}
	})
}

func TestHoldWithNoSlotsDoesNothing(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		counted := &tap{Pool: pool}
		plain, full := build(t, counted, "plain", plenty), build(t, counted, "test", Policy{Concurrent(1, minute)})
		admit(t, full.For("alice"))
		results := []Result{{}, allow(t, plain, "alice"), allow(t, full, "alice"), peek(t, full, "bob")}
		counted.calls.Store(0)
		for _, res := range results {
			release := res.Hold(ctx)
			time.Sleep(2 * minute)
			release()
		}
		assert.Zero(t, counted.calls.Load())
	})
}

func TestAHoldReportsFailuresAndCarriesOn(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		f, failures := &fake{server: pool}, make(chan Event, 1000)
		l := build(t, f.pool(), "test", Policy{Concurrent(1, minute)}, WithTimeout(second), WithObserver(func(_ context.Context, e Event) {
			if e.Op != "allow" {
				failures <- e
			}
		}))
		release := admit(t, l.For("alice")).Hold(ctx)
		time.Sleep(2 * minute)
		require.Empty(t, failures)
		f.set(network{refuses: true})
		time.Sleep(2 * minute)
		require.Zero(t, slotsInUse(t, pool, "alice"))
		f.set(network{})
		time.Sleep(minute)
		staysAt(t, pool, 1, minute)

		require.NotEmpty(t, failures)
		for len(failures) > 0 {
			e := <-failures
			assert.Equal(t, []string{"test", "hold", "alice"}, []string{e.Limiter, e.Op, e.Subject})
			assert.ErrorIs(t, e.Err, ErrUnavailable)
		}
		f.set(network{silent: true})
		assert.LessOrEqual(t, timed(release), second)
		assert.Len(t, failures, 1)
	})
}

func TestACallerWhoCancelsInMidDecisionLeavesNoSlot(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		for _, far := range []Pool{distant(pool, 80*ms), Sharded(distant(pool, 80*ms))} {
			l := build(t, far, "test", Policy{Concurrent(5, hour)})
			for _, call := range []func(context.Context, ...Request) (Result, error){AllowAll, WaitAll} {
				for after := 10 * ms; after < 200*ms; after += 35 * ms {
					leaving, cancel := context.WithCancel(ctx)
					time.AfterFunc(after, cancel)
					assert.LessOrEqual(t, timed(func() {
						res, err := call(leaving, l.For("alice"), l.For("bob"))
						assert.Equal(t, err == nil, res.Allowed)
						go res.Hold(leaving)()
					}), after)
					time.Sleep(second)
					require.Zero(t, slotsInUse(t, pool, "alice")+slotsInUse(t, pool, "bob"), "cancelled after %v", after)
				}
			}
		}
	})
}

func TestAFailedOpenResultHasSlotsOnTheShardsThatAnswered(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		l := build(t, withoutShard(pool, "lost"), "test", Policy{Concurrent(1, minute), Window(5, day)}, WithFailOpen())
		res := admit(t, l.For("lost"), l.For("alice"))
		require.True(t, res.Degraded)
		release := res.Hold(ctx)
		staysAt(t, pool, 1, 3*minute)
		release()
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(3)), "it changes nothing")
		require.NoError(t, admit(t, l.For("alice"), l.For("lost")).Refund(ctx))
		assert.Equal(t, []int{1, 3}, left(t, l, "alice"), "a refund frees the slots, and gives no quota back")
	})
}
