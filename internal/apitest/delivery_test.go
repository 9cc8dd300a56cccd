package apitest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

// These tests follow settlements and refunds through failures.

// meetOutage starts an outage, and lets one call of the limiter find it.
func meetOutage(t *testing.T, f *fake, l *Limiter, outage network) {
	t.Helper()
	f.set(outage)
	res, err := l.Peek(ctx, "an earlier call")
	require.True(t, res.Degraded || errors.Is(err, ErrUnavailable))
}

// endOutage brings Redis back, without its old connections, and waits a second.
func endOutage(f *fake) {
	f.set(network{epoch: f.network().epoch + 1})
	time.Sleep(second)
}

// A listener keeps the errors that an observer hears of, by operation.
type listener struct {
	mu    sync.Mutex
	heard map[string][]error
}

func listen() (*listener, Option) {
	l := &listener{heard: map[string][]error{}}
	return l, WithObserver(func(_ context.Context, e Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.heard[e.Op] = append(l.heard[e.Op], e.Err)
	})
}

func (l *listener) of(op string) []error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard[op]
}

// A faulty is a pool whose next script calls can be made to fail.
type faulty struct {
	Pool
	loseCalls, loseReplies atomic.Int64 // how many
}

func (f *faulty) tap() *tap {
	return &tap{Pool: f.Pool, around: func(_ []any, run func() (any, error)) (any, error) {
		if f.loseCalls.Add(-1) >= 0 {
			return nil, io.EOF
		}
		reply, err := run()
		if err == nil && f.loseReplies.Add(-1) >= 0 {
			return nil, io.EOF
		}
		return reply, err
	}}
}

// updateFaults are the outages, and the other ways in which an update can fail.
var updateFaults = func() map[string]network {
	faults := map[string]network{
		"lost replies": {loses: true}, "a proxy's failure": {replies: "ERR Connection timed out"},
		"out of memory": {replies: "OOM command not allowed"}, "a wrong password": {replies: "NOAUTH Authentication required."},
	}
	maps.Copy(faults, outages)
	return faults
}()

func TestOneCallIsDeliveredOnceWhateverFails(t *testing.T) {
	for name, fault := range updateFaults {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				observer, observe := listen()
				l := build(t, pool, "test", plenty, observe, WithTimeout(2*second))
				codes := buildCodes(t, pool, CodesConfig{Sends: Policy{Window(5, hour)}}, WithTimeout(2*second))
				cheaper, dearer, undone := admit(t, l.For("alice").Cost(4000)), admit(t, l.For("alice").Cost(100)), admit(t, l.For("alice").Cost(7))
				code := issue(t, codes, login, l.For("alice"))
				f.set(fault)
				for _, call := range []func() error{
					func() error { return cheaper.Settle(ctx, l.For("alice").Cost(70)) },
					func() error { return dearer.Settle(ctx, l.For("alice").Cost(300)) },
					func() error { return undone.Refund(ctx) },
					func() error { return code.Refund(ctx) },
				} {
					assert.LessOrEqual(t, timed(func() { require.ErrorIs(t, call(), ErrUnavailable) }), 2*second)
				}
				time.Sleep(15*second + 100*ms) // between two rounds of repeats, so that no dial races with the end
				endOutage(f)
				if fault.silent {
					time.Sleep(2 * second)
				}

				assert.Equal(t, 370, used(t, l))
				assert.Equal(t, "refund", peekCode(t, codes, login).Rule)
				f.ran.Store(0)
				require.NoError(t, errors.Join(cheaper.Settle(ctx, l.For("alice").Cost(70)), cheaper.Refund(ctx), undone.Refund(ctx), code.Refund(ctx)))
				assert.Zero(t, f.ran.Load())
				assert.Len(t, observer.of("settle"), 2, "it hears of the first failure, and not of the repeats")
				assert.Len(t, observer.of("refund"), 2)
			})
		})
	}
}

func TestOneLostCallOrReplyIsNoErrorForAnyKindOfLimit(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		for i, sharding := range []func(Pool) Pool{func(p Pool) Pool { return p }, Sharded} {
			f := &faulty{Pool: s.Pool()}
			l := build(t, sharding(f.tap()), fmt.Sprint("test", i), Policy{Window(100, hour), Daily(100, london), Sliding(100, hour), Bucket(1, hour, 100)})
			for name, lose := range map[string]*atomic.Int64{"call": &f.loseCalls, "reply": &f.loseReplies} {
				admit(t, l.For(name).Cost(30))
				for _, actual := range []int{4, 16} {
					res := admit(t, l.For(name).Cost(10), l.For("another").Cost(1))
					lose.Store(1)
					require.NoError(t, res.Settle(ctx, l.For(name).Cost(actual), l.For("another").Cost(0)))
				}
				assert.Equal(t, []int{50, 50, 50, 50}, left(t, l, name))
			}
			assert.Equal(t, []int{100, 100, 100, 100}, left(t, l, "another"))
		}
	})
}

func TestAConnectionThatHasJustDiedIsNoError(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		res := admit(t, l.For("alice").Cost(4000))
		f.set(network{epoch: 1})
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(70)))
		assert.Equal(t, 70, used(t, l))
	})
}

func TestCallingAgainTriesAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		res := admit(t, l.For("alice").Cost(100))
		settle := func() error { return res.Settle(ctx, l.For("alice").Cost(130)) }
		f.set(network{loses: true})
		require.ErrorIs(t, settle(), ErrUnavailable)
		require.ErrorIs(t, settle(), ErrUnavailable)
		f.set(network{})
		assert.Zero(t, timed(func() { assert.NoError(t, errors.Join(settle(), Flush(ctx, pool))) }))
		assert.Equal(t, 130, used(t, l))
	})
}

func TestACallWaitsForARepeatInFlightButOnlyForItsTimeout(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		f := &faulty{Pool: server}
		pool := newLagging(f.tap())
		l := build(t, pool, "test", plenty, WithTimeout(100*ms))
		res := admit(t, l.For("alice").Cost(100))
		settle := func() error { return res.Settle(ctx, l.For("alice").Cost(130)) }
		f.loseCalls.Store(2)
		require.ErrorIs(t, settle(), ErrUnavailable)
		pool.calls.Store(0)
		pool.callDelay.Store(int64(600 * ms)) // a repeat gets a second
		time.Sleep(650 * ms)
		assert.Equal(t, 100*ms, timed(func() { assert.ErrorIs(t, settle(), ErrUnavailable) }))
		assert.Equal(t, 50*ms, timed(func() { assert.NoError(t, settle()) }))
		assert.EqualValues(t, 1, pool.calls.Load(), "attempts never overlap")
	})
}

func TestAnAttemptThatArrivesAfterItsRepeatChangesNothing(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", plenty, WithTimeout(second))
		res := admit(t, l.For("alice").Cost(100))
		pool.callDelay.Store(int64(minute))
		require.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(130)), ErrUnavailable)
		require.NoError(t, Flush(ctx, pool))
		require.Equal(t, 130, used(t, l))
		time.Sleep(minute)
		assert.Equal(t, 130, used(t, l))
	})
}

func TestEachShardIsSettledOnce(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var failing atomic.Bool
		l := build(t, Sharded(&tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
			switch {
			case failing.Load() && touches(args, "unwritable"):
				return nil, redis.Error("NOREPLICAS Not enough good replicas to write.")
			case failing.Load() && touches(args, "lost"):
				_, _ = run()
				return nil, redis.Error("ERR Connection timed out")
			}
			return run()
		}}), "test", Policy{Window(100, hour)})
		requests := func(cost int) []Request {
			return []Request{l.For("well").Cost(cost), l.For("unwritable").Cost(cost), l.For("lost").Cost(cost)}
		}
		res := admit(t, requests(30)...)
		failing.Store(true)
		for range 2 {
			err := res.Settle(ctx, requests(35)...)
			assert.ErrorContains(t, err, "NOREPLICAS")
			assert.ErrorContains(t, err, "timed out")
			time.Sleep(second)
		}
		failing.Store(false)
		assert.NoError(t, res.Settle(ctx, requests(35)...))
		time.Sleep(second)
		for _, subject := range []string{"well", "unwritable", "lost"} {
			assert.Equal(t, []int{65}, left(t, l, subject), subject)
		}
	})
}

func TestAnUpdateIsAppliedOnceWhenRedisTurnsOutToBeShardedBetweenItsAttempts(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		for _, first := range []string{"is-lost", "loses-its-reply", "arrives-late"} {
			for _, foundByAnotherCall := range []bool{false, true} {
				var sharded atomic.Bool
				asCluster := crossSlot(nil).(*tap).around
				f := &faulty{Pool: server}
				lagging := newLagging(f.tap())
				pool := &tap{Pool: lagging, around: func(args []any, run func() (any, error)) (any, error) {
					if sharded.Load() {
						return asCluster(args, run)
					}
					return run()
				}}
				l := build(t, pool, fmt.Sprint(first, foundByAnotherCall), Policy{Window(100, hour)}, WithTimeout(second))
				admit(t, l.For("alice").Cost(20))
				res := admit(t, l.For("alice").Cost(10), l.For("bob").Cost(10))
				switch first {
				case "is-lost":
					f.loseCalls.Store(2)
				case "loses-its-reply":
					f.loseReplies.Store(2)
				default:
					lagging.callDelay.Store(int64(10 * second))
				}
				require.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(5), l.For("bob").Cost(15)), ErrUnavailable)
				sharded.Store(true)
				if foundByAnotherCall {
					_, _ = PeekAll(ctx, forEach(l, "alice", "bob")...)
				}
				require.NoError(t, Flush(ctx, pool))
				time.Sleep(20 * second)
				assert.Equal(t, []int{75, 85}, append(left(t, l, "alice"), left(t, l, "bob")...), first)
			}
		}
	})
}

func TestACallThatWaitedWhileARepeatSplitItsUpdateReportsNoSuccess(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		var reply atomic.Pointer[string]
		pool := &tap{Pool: server, around: func(args []any, run func() (any, error)) (any, error) {
			text := reply.Load()
			if text == nil {
				return run()
			}
			time.Sleep(300 * ms)
			if !touches(args, "alice") || !touches(args, "bob") {
				return nil, redis.Error("NOREPLICAS Not enough good replicas to write.")
			}
			return nil, redis.Error(*text)
		}}
		l := build(t, pool, "test", plenty)
		res := admit(t, forEach(l, "alice", "bob")...)
		unwritable, sharded := "NOREPLICAS Not enough good replicas to write.", "CROSSSLOT Keys in request don't hash to the same slot"
		reply.Store(&unwritable)
		require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)

		// A caller has the turn. A repeat waits for it from 200 ms, and this call from 400 ms.
		go func() { assert.ErrorIs(t, res.Refund(ctx), ErrUnavailable) }()
		time.Sleep(400 * ms)
		reply.Store(&sharded)
		assert.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		reply.Store(nil)
		require.NoError(t, Flush(ctx, pool))
		assert.Zero(t, used(t, l))
	})
}

func TestASettlementIsSplitIfOnlyItsMarkerIsOnAnotherShard(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Window(100, hour)})
	res := admit(t, l.For("alice").Cost(10), l.For("bob").Cost(10))
	pool.around = crossSlot(nil).(*tap).around
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(10), l.For("bob").Cost(15)))
	assert.Equal(t, []int{85}, left(t, l, "bob"))
}

func TestBehindAProxyANewFailureIsRepeatedBeforeTheSubjectsOfADeadShard(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		var down atomic.Bool
		f := &faulty{Pool: refusingWrites(server, func(args []any) bool { return down.Load() && !touches(args, "alice") })}
		pool := f.tap()
		l := build(t, Sharded(pool), "test", plenty)
		var results []Result
		for i := range 500 {
			results = append(results, allow(t, l, fmt.Sprint("lost", i)))
		}
		down.Store(true)
		for _, res := range results {
			require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		}
		res := allow(t, l, "alice")
		f.loseCalls.Store(2)
		require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		time.Sleep(250 * ms)
		assert.Zero(t, used(t, l))
		down.Store(false)
		require.NoError(t, Flush(ctx, pool))
	})
}

func TestADeadShardCostsFewAttemptsAndHoldsUpNoOther(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		var down atomic.Pointer[string]
		down.Store(new(string))
		pool := refusingWrites(server, func(args []any) bool {
			return *down.Load() != "" && strings.Contains(scriptKeys(args)[0], *down.Load())
		})
		l := build(t, Sharded(pool), "test", plenty)
		results := []Result{admit(t, l.For("alice"))}
		for i := range 2000 {
			results = append(results, admit(t, l.For(fmt.Sprint("lost", i%20))))
		}
		everyShard, oneShard := "rl", "lost"
		down.Store(&everyShard)
		for _, res := range slices.Backward(results) {
			require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		}
		pool.calls.Store(0)
		time.Sleep(2*second + ms)
		assert.EqualValues(t, 2*320, pool.calls.Load())

		down.Store(&oneShard)
		time.Sleep(200 * ms)
		assert.Zero(t, used(t, l))
		down.Store(new(string))
		assert.LessOrEqual(t, timed(func() { assert.NoError(t, Flush(ctx, pool)) }), 200*ms)
		assert.Empty(t, keys(t, server.(*redis.Pool)))
	})
}

func TestAConcurrentRepeatSharesTheAttemptInFlight(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		observer, observe := listen()
		l := build(t, pool, "test", plenty, observe)
		for _, state := range []network{{delay: 30 * ms}, {delay: 30 * ms, loses: true}} {
			f.set(network{})
			res := admit(t, l.For("alice").Cost(100))
			f.set(state)
			succeeded := atOnce(10, func(int) bool {
				var err error
				assert.GreaterOrEqual(t, timed(func() { err = res.Settle(ctx, l.For("alice").Cost(110)) }), 30*ms)
				return err == nil
			})
			assert.Equal(t, map[bool]int{false: 10, true: 0}[state.loses], succeeded)
		}
		endOutage(f)
		assert.Equal(t, 220, used(t, l))
		assert.Len(t, observer.of("settle"), 2)
	})
}

func TestARepeatedSettlementChargesTheShareOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFallback(1))
		res := admit(t, l.For("alice").Cost(100))
		meetOutage(t, f, l, network{refuses: true})
		for range 3 {
			require.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(130)), ErrUnavailable)
		}
		assert.Equal(t, 30, used(t, l), "on the share")
		endOutage(f)
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(130)))
		assert.Equal(t, 130, used(t, l))
	})
}

func TestARulesPanicReachesTheCallerAndCountsAsAFailureInARepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var panics atomic.Bool
		pool := memory.NewPool()
		l := build(t, pool, "test", Policy{ruleOf(func(string, time.Time) Limit {
			if panics.Load() {
				time.Sleep(second)
				panic("no plans")
			}
			return Window(100, hour)
		})})
		res := allow(t, l, "alice")
		settle := func() error { return res.Settle(ctx, l.For("alice").Cost(5)) }
		panics.Store(true)
		var calls sync.WaitGroup
		calls.Go(func() { assert.PanicsWithValue(t, "no plans", func() { _ = settle() }) })
		synctest.Wait()
		assert.ErrorContains(t, settle(), "panicked", "a call that shared the attempt")
		calls.Wait()

		require.NoError(t, Flush(ctx, pool))
		panics.Store(false)
		assert.Equal(t, []int{95}, left(t, l, "alice"))
	})
}

func TestASettlementThatRedisRefusedCanBeRepeated(t *testing.T) {
	const bucket = "rl:{test:alice}:b3600000"
	for cause, commands := range map[string]struct{ spoil, mend []any }{
		"OOM":        {[]any{"CONFIG", "SET", "maxmemory", 1}, []any{"CONFIG", "SET", "maxmemory", 0}},
		"permission": {[]any{"ACL", "SETUSER", "default", "-evalsha"}, []any{"ACL", "SETUSER", "default", "+evalsha"}},
		"WRONGTYPE":  {[]any{"SET", bucket, "text", "KEEPTTL"}, []any{"DEL", bucket}},
	} {
		t.Run(cause, func(t *testing.T) {
			server := redistest.Start(t)
			l := build(t, server.Pool(), "test", Policy{Window(100, hour), Bucket(1, hour, 100)})
			res := admit(t, l.For("alice").Cost(50))
			server.Do(commands.spoil[0].(string), commands.spoil[1:]...)
			require.ErrorContains(t, res.Settle(ctx, l.For("alice").Cost(30)), cause)
			server.Do(commands.mend[0].(string), commands.mend[1:]...)
			require.NoError(t, res.Settle(ctx, l.For("alice").Cost(30)))
			assert.Equal(t, 70, left(t, l, "alice")[0])
		})
	}
}

func TestASettlementThatAPanicInterruptedIsAppliedOnce(t *testing.T) {
	var armed atomic.Bool
	l := build(t, &tap{Pool: startEmbedded(t, noon).Pool(), around: func(_ []any, run func() (any, error)) (any, error) {
		reply, err := run()
		if armed.Swap(false) {
			panic("no span")
		}
		return reply, err
	}}, "test", plenty)
	res := admit(t, l.For("alice").Cost(50))
	armed.Store(true)
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(60)))
	assert.Equal(t, 60, used(t, l))
}

func TestASettlementThatAFullMemoryPoolRefusedIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := memory.NewPool(memory.WithMaxKeys(1))
		l := build(t, pool, "test", Policy{Window(100, minute)})
		res := allow(t, l, "alice")
		time.Sleep(minute)
		allow(t, l, "bob")
		require.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(31)), ErrUnavailable)
		require.NoError(t, Flush(ctx, pool))
		assert.Equal(t, []int{70}, left(t, l, "alice"))
	})
}

// Some web frameworks reuse the bytes of a request's strings once it has been answered.
func TestWhatIsDoneAfterACallKeepsItsOwnCopyOfTheSubject(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		f := &faulty{Pool: server}
		pool := newLagging(f.tap())
		l := build(t, pool, "test", plenty, WithTimeout(second))
		serve := func(handle func(subject string)) {
			buffer := []byte("alice")
			handle(unsafe.String(&buffer[0], len(buffer)))
			require.Positive(t, pool.calls.Swap(0), "its calls have been sent") // which also tells the race detector
			copy(buffer, "bobby")
			require.NoError(t, Flush(ctx, pool))
		}
		serve(func(subject string) { require.NoError(t, allow(t, l, subject).Refund(ctx)) })
		assert.Empty(t, keys(t, server.(*redis.Pool)))
		for _, actual := range []int{4, 16} {
			serve(func(subject string) {
				res := admit(t, l.For(subject).Cost(10))
				f.loseCalls.Store(2)
				require.ErrorIs(t, res.Settle(ctx, l.For(subject).Cost(actual)), ErrUnavailable)
			})
		}
		serve(func(subject string) {
			pool.replyDelay.Store(int64(1200 * ms))
			_, err := l.AllowN(ctx, subject, 500)
			require.ErrorIs(t, err, ErrUnavailable)
		})
		assert.Equal(t, 20, used(t, l))
	})
}
