package apitest

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

func TestASlotOutlastsAnOutageThatCoversItsRenewals(t *testing.T) {
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
				f := &fake{server: pool}
				observer, observe := listen()
				l := build(t, f.pool(), "test", Policy{Concurrent(1, 30*second)}, observe, WithTimeout(2*second))
				defer admit(t, l.For("alice")).Hold(ctx)()
				for failures := 1; failures <= 2; failures++ {
					time.Sleep(9 * second)
					f.set(outage)
					time.Sleep(12 * second)
					endOutage(f)
					staysAt(t, pool, 1, 40*second)
					assert.Len(t, observer.of("hold"), failures, "the observer hears of a failure, and not of its repeats")
				}
			})
		})
	}
}

// waysToFree end a call that has a slot.
var waysToFree = map[string]func(Result){
	"release":            func(res Result) { res.Hold(ctx)() },
	"refund":             func(res Result) { _ = res.Refund(ctx) },
	"refund with a hold": func(res Result) { defer res.Hold(ctx)(); _ = res.Refund(ctx) },
}

func TestASlotIsFreedWithinASecondOnceRedisIsBack(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		const timeout = 500 * ms
		faults := map[string]network{"closed connections": {epoch: -1}, "out of memory": {replies: "OOM command not allowed"}}
		for name, outage := range outages {
			faults[name] = outage
		}
		for name, fault := range faults {
			for way, free := range waysToFree {
				for _, length := range []time.Duration{300 * ms, 5 * second} {
					f := &fake{server: pool}
					observer, observe := listen()
					res := admit(t, build(t, f.pool(), "test", Policy{Concurrent(1, minute)}, observe, WithTimeout(timeout)).For("alice"))
					f.set(fault)
					back := time.AfterFunc(length, func() { f.set(network{epoch: -1}) })
					took := timed(func() { free(res) })
					assert.LessOrEqual(t, took, timeout)
					time.Sleep(length - took + second)
					if fault.silent {
						time.Sleep(timeout)
					}
					require.False(t, back.Stop())
					require.Zero(t, slotsInUse(t, pool, "alice"), "%s after %s for %v", way, name, length)
					failures := slices.DeleteFunc(append(observer.of("hold"), observer.of("refund")...), func(err error) bool { return err == nil })
					if name == "closed connections" {
						assert.Empty(t, failures, "one dead connection is no error")
					} else {
						assert.Len(t, failures, 1)
					}
				}
			}
		}
	})
}

// refusingWrites returns a pool whose script calls fail while refuse says so.
func refusingWrites(pool Pool, refuse func(args []any) bool) *tap {
	return &tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
		if refuse(args) {
			return nil, redis.Error("NOREPLICAS Not enough good replicas to write.")
		}
		return run()
	}}
}

func TestAReleaseIsRepeatedFiveTimesASecondForTheLongestLease(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		for way, free := range waysToFree {
			var failing atomic.Bool
			counted := refusingWrites(pool, func([]any) bool { return failing.Load() })
			short, long := build(t, counted, "short", Policy{Concurrent(1, second)}), build(t, counted, "long", Policy{Concurrent(1, 10*second)})
			res := admit(t, short.For("alice"), long.For("alice"))
			failing.Store(true)
			free(res)
			counted.calls.Store(0)
			time.Sleep(time.Hour)
			assert.EqualValues(t, 50, counted.calls.Load(), way)
		}
	})
}

func TestOnlyTheShardOfARefundThatFailedIsAskedAgain(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var failing atomic.Bool
		counted := refusingWrites(pool, func(args []any) bool { return failing.Load() && touches(args, "alice") })
		l := build(t, Sharded(counted), "test", Policy{Concurrent(1, hour), Window(5, hour)})
		res := admit(t, l.For("alice"), l.For("bob"))
		failing.Store(true)
		require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		failing.Store(false)
		counted.calls.Store(0)
		time.Sleep(second / 2)
		assert.EqualValues(t, 1, counted.calls.Load())
		assert.Equal(t, []int{1, 5}, left(t, l, "alice"))
		assert.Equal(t, []int{1, 5}, left(t, l, "bob"))
	})
}

func TestOneSubjectsBrokenKeyKeepsNoSlotOfARefund(t *testing.T) {
	s := startEmbedded(t, noon)
	l := build(t, s.Pool(), "test", Policy{Concurrent(1, hour), Window(5, hour)})
	res := admit(t, l.For("alice"), l.For("bob"))
	do(t, s.Pool(), "SET", "rl:{test:bob}:w3600000", "text", "KEEPTTL")
	require.ErrorContains(t, res.Refund(ctx), "WRONGTYPE")
	require.NoError(t, Flush(ctx, s.Pool()))
	assert.Zero(t, slotsInUse(t, s.Pool(), "alice"))
}

func TestARollbackThatMeetsAnOutageIsRepeated(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var calls atomic.Int64
		back := time.Now().Add(15 * second)
		flaky := refusingWrites(pool, func(args []any) bool { return touches(args, "alice") && calls.Add(1) > 1 && time.Now().Before(back) })
		policy := Policy{Concurrent(1, hour), Window(5, hour)}
		l, direct := build(t, Sharded(flaky), "test", policy), build(t, pool, "test", policy)
		admit(t, l.For("bob"))
		require.False(t, askAll(t, l.For("alice"), l.For("bob")).Allowed)
		require.Equal(t, []int{0, 4}, left(t, direct, "alice"))
		time.Sleep(16 * second)
		assert.Equal(t, []int{1, 5}, left(t, direct, "alice"))
	})
}

func TestAFloodOfRefusedCallsShedsNoRenewal(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		// Two batches of 48 in each round trip make a ceiling of 960 calls a second.
		observer, observe := listen()
		l := build(t, distant(pool, 100*ms), "test", Policy{Concurrent(20, 1500*ms)}, observe, WithTimeout(400*ms))
		for range 20 {
			defer admit(t, l.For("alice")).Hold(ctx)()
		}
		var flood sync.WaitGroup
		var shed atomic.Int64
		for range 4 * 3 * 960 {
			flood.Go(func() {
				res, err := l.Allow(ctx, "alice")
				assert.False(t, res.Allowed)
				if errors.Is(err, ErrUnavailable) {
					shed.Add(1)
				}
			})
			time.Sleep(second / (3 * 960))
		}
		flood.Wait()
		assert.Greater(t, shed.Load(), int64(4*960))
		assert.Empty(t, observer.of("hold"))
	})
}

func TestARenewalIsRepeatedFiveTimesASecondUntilItSucceeds(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var failing atomic.Bool
		counted := refusingWrites(pool, func([]any) bool { return failing.Load() })
		defer admit(t, build(t, counted, "test", Policy{Concurrent(1, minute)}).For("alice")).Hold(ctx)()
		failing.Store(true)
		time.Sleep(20*second + 100*ms)
		counted.calls.Store(0)
		time.Sleep(4 * second)
		assert.EqualValues(t, 20, counted.calls.Swap(0))
		failing.Store(false)
		time.Sleep(19 * second)
		assert.EqualValues(t, 1, counted.calls.Load())
	})
}

func TestAShardThatHasFreedItsSlotIsNotAskedAgain(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var failing atomic.Bool
		var callsForBob atomic.Int64
		flaky := refusingWrites(pool, func(args []any) bool {
			if touches(args, "bob") {
				return callsForBob.Add(1) == 2
			}
			return failing.Load()
		})
		l := build(t, Sharded(flaky), "test", Policy{Concurrent(1, minute)})
		release := admit(t, l.For("alice"), l.For("bob")).Hold(ctx)
		failing.Store(true)
		release()
		time.Sleep(minute)
		assert.EqualValues(t, 3, callsForBob.Load(), "the admission, the release and its resend")
	})
}
