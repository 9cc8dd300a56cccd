package apitest

import (
	"context"
	"errors"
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
	"github.com/limiter/limiter/memory"
)

// These tests call Settle and Refund again after a failure.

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

func TestWhatAnOutageKeptBackIsSentByALaterCall(t *testing.T) {
	for name, outage := range outages {
		// After the longer pause, the circuit breaker no longer fails calls.
		for _, pause := range []time.Duration{0, 1500 * ms} {
			t.Run(name+" "+pause.String(), func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
					observer, observe := listen()
					l := build(t, pool, "test", plenty, observe)
					cheaper, dearer, undone := admit(t, l.For("alice").Cost(40_000)), admit(t, l.For("alice").Cost(100)), admit(t, l.For("alice").Cost(7))
					meetOutage(t, f, l, outage)
					for range 2 {
						time.Sleep(pause)
						require.ErrorIs(t, cheaper.Settle(ctx, l.For("alice").Cost(50)), ErrUnavailable)
						require.ErrorIs(t, dearer.Settle(ctx, l.For("alice").Cost(300)), ErrUnavailable)
						require.ErrorIs(t, undone.Refund(ctx), ErrUnavailable)
					}
					endOutage(f)

					require.NoError(t, errors.Join(cheaper.Refund(ctx), undone.Settle(ctx, l.For("alice").Cost(1000))))
					require.Equal(t, 40_107, used(t, l), "the other method does nothing")
					for range 2 {
						require.NoError(t, cheaper.Settle(ctx, l.For("alice").Cost(1)), "the first call's cost holds")
						require.NoError(t, dearer.Settle(ctx, l.For("alice").Cost(300)))
						require.NoError(t, undone.Refund(ctx))
						assert.Equal(t, 350, used(t, l))
					}
					assert.Len(t, observer.of("settle"), 6)
					assert.Len(t, observer.of("refund"), 3)
				})
			})
		}
	}
}

func TestWhatMayHaveRunIsNeverSentAgain(t *testing.T) {
	for name, fault := range map[string]network{
		"a lost reply": {loses: true}, "a connection that has just died": {epoch: 1},
		"silence": {silent: true}, "a proxy's failure": {replies: "ERR Connection timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				observer, observe := listen()
				l := build(t, pool, "test", plenty, observe)
				res := admit(t, l.For("alice").Cost(100))
				f.set(fault)
				first := res.Settle(ctx, l.For("alice").Cost(70))
				require.ErrorIs(t, first, ErrUnavailable)
				endOutage(f)

				f.ran.Store(0)
				for range 2 {
					assert.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(70)), first)
					assert.NoError(t, res.Refund(ctx))
				}
				assert.Zero(t, f.ran.Load())
				assert.Len(t, observer.of("settle"), 1)
			})
		})
	}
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
		requests := func(cost int, subjects ...string) (all []Request) {
			for _, subject := range subjects {
				all = append(all, l.For(subject).Cost(cost))
			}
			return all
		}
		mended, doubtful := admit(t, requests(30, "well", "unwritable")...), admit(t, requests(30, "well", "unwritable", "lost")...)
		failing.Store(true)
		for range 2 {
			assert.ErrorContains(t, mended.Settle(ctx, requests(35, "well", "unwritable")...), "NOREPLICAS")
			err := doubtful.Settle(ctx, requests(20, "well", "unwritable", "lost")...)
			assert.ErrorContains(t, err, "NOREPLICAS")
			assert.ErrorContains(t, err, "timed out")
		}
		failing.Store(false)
		for range 2 {
			assert.NoError(t, mended.Settle(ctx))
			err := doubtful.Settle(ctx, requests(20, "well")...)
			assert.ErrorContains(t, err, "timed out")
			assert.NotContains(t, err.Error(), "NOREPLICAS")
		}
		for subject, want := range map[string]int{"well": 45, "unwritable": 45, "lost": 80} {
			assert.Equal(t, []int{want}, left(t, l, subject), subject)
		}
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

func TestASettlementThatARuleStoppedCanBeRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lookUp := func() error { return nil }
		l := build(t, memory.NewPool(), "test", Policy{RuleFunc(func(context.Context, string, time.Time) (Limit, error) {
			return Window(100, hour), lookUp()
		})})
		res := allow(t, l, "alice")
		settle := func() error { return res.Settle(ctx, l.For("alice").Cost(5)) }

		lookUp = func() error { return errors.New("no such plan") }
		require.ErrorContains(t, settle(), "no such plan")

		lookUp = func() error { time.Sleep(second); panic("no plans") }
		var calls sync.WaitGroup
		calls.Go(func() { assert.PanicsWithValue(t, "no plans", func() { _ = settle() }) })
		synctest.Wait()
		assert.ErrorContains(t, settle(), "panicked", "a call that shared the attempt")
		calls.Wait()

		lookUp = func() error { return nil }
		require.NoError(t, settle())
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

func TestASettlementThatAPanicInterruptedIsNotSentAgain(t *testing.T) {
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
	for range 2 {
		assert.ErrorContains(t, res.Settle(ctx, l.For("alice").Cost(60)), "no span")
	}
	assert.Equal(t, 60, used(t, l))
}

func TestTheRefundOfACodeCanBeRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		ip := build(t, pool, "test", plenty)
		codes := buildCodes(t, pool, CodesConfig{Sends: Policy{Window(5, hour)}})
		code := issue(t, codes, login, ip.For("alice"))
		meetOutage(t, f, ip, network{refuses: true})
		require.ErrorIs(t, code.Refund(ctx), ErrUnavailable)
		endOutage(f)
		require.NoError(t, code.Refund(ctx))
		assert.Zero(t, used(t, ip))
		assert.Equal(t, "refund", peekCode(t, codes, login).Rule)
	})
}

func TestALostReplyStaysInDoubtThoughTheNextConnectionIsRejected(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		res := admit(t, l.For("alice").Cost(100))
		f.set(network{loses: true, delay: 10 * ms})
		time.AfterFunc(ms, func() { f.set(network{replies: "NOAUTH Authentication required."}) })
		require.ErrorContains(t, res.Settle(ctx, l.For("alice").Cost(130)), "password")
		endOutage(f)
		assert.Error(t, res.Settle(ctx, l.For("alice").Cost(130)))
		assert.Equal(t, 130, used(t, l))
	})
}
