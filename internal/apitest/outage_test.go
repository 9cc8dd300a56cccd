package apitest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// inBubble runs a test on a clock that moves only when every goroutine waits.
// The bubble fails the test if a goroutine is left.
func inBubble(t *testing.T, test func(t *testing.T, f *fake, pool *redis.Pool)) {
	s := startEmbedded(t, noon)
	peek(t, build(t, s.Pool(), "test", plenty), "loads the script")
	synctest.Test(t, func(t *testing.T) {
		f := &fake{server: unpooled(s.Pool())}
		pool := f.pool()
		test(t, f, pool)
		endOutage(f) // otherwise the pool may still be repeating an update
		time.Sleep(2 * minute)
		assert.Equal(t, pool.IdleCount(), pool.ActiveCount(), "connections in use")
		require.NoError(t, pool.Close())
		assert.Zero(t, f.open.Load(), "connections open")
	})
}

var plenty = Policy{Window(1e6, hour)}

func used(t *testing.T, l *Limiter) int { return 1e6 - peek(t, l, "alice").Remaining }

func timed(call func()) time.Duration {
	began := time.Now()
	call()
	return time.Since(began)
}

func TestAFlushedScriptIsSentAgain(t *testing.T) {
	onBothLive(t, func(t *testing.T, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		allow(t, l, "alice")
		do(t, pool, "SCRIPT", "FLUSH")
		assert.Equal(t, 20, atOnce(20, func(int) bool { return allow(t, l, "alice").Allowed }))
		assert.Equal(t, 21, used(t, l))
	})
}

func TestADecisionWhoseReplyIsLostIsNotResent(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		f.set(network{loses: true})
		res, err := l.Allow(ctx, "alice")
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.False(t, res.Allowed)
		f.set(network{})
		assert.Equal(t, 1, used(t, l))
	})
}

func TestDeadIdleConnectionsCostNoError(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		allow(t, l, "alice")
		for _, conn := range []redis.Conn{pool.Get(), pool.Get(), pool.Get()} {
			require.NoError(t, conn.Close())
		}
		f.set(network{epoch: 1})
		time.Sleep(2 * second)
		allow(t, l, "alice")
		assert.Equal(t, 2, used(t, l))
	})
}

var outages = map[string]network{
	"refusing":                    {refuses: true},
	"silent":                      {silent: true},
	"a proxy that hangs up":       {hangsUp: true},
	"a proxy that hangs up late":  {hangsUp: true, delay: 100 * ms},
	"too many clients on Upstash": {replies: "ERR max concurrent connections exceeded"},
	"loading":                     {replies: "LOADING Redis is loading the dataset in memory"},
	"demoted":                     {replies: "READONLY You can't write against a read only replica."},
}

func TestAnOutageFailsFastAndEndsWithinASecond(t *testing.T) {
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				l := build(t, pool, "test", plenty, WithTimeout(2*second), WithFailOpen())
				allow(t, l, "alice")
				f.set(outage)
				for range 2 {
					assert.LessOrEqual(t, timed(func() { assert.True(t, allow(t, l, "alice").Degraded) }), 2*second)
				}

				f.dials.Store(0)
				for range 2000 {
					require.LessOrEqual(t, timed(func() { require.True(t, allow(t, l, "alice").Degraded) }), 10*ms)
					time.Sleep(ms)
				}
				assert.Less(t, f.dials.Load(), int64(30), "one probe at a time")
				err := l.Reset(ctx, "alice")
				assert.ErrorIs(t, err, ErrUnavailable)
				assert.ErrorContains(t, err, "circuit breaker")

				f.set(network{epoch: 1})
				assert.Less(t, timed(func() {
					for allow(t, l, "alice").Degraded {
						time.Sleep(ms)
					}
				}), second)
				assert.Equal(t, 2, used(t, l))
			})
		})
	}
}

func TestOneBrokenConnectionDoesNotOpenTheBreaker(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFailOpen())
		allow(t, l, "alice")
		f.set(network{epoch: 1, delay: 50 * ms}) // so that no caller would wait for a probe
		assert.True(t, allow(t, l, "alice").Degraded)
		assert.False(t, allow(t, l, "alice").Degraded)
	})
}

func TestAnOpenBreakersErrorHasTheCause(t *testing.T) {
	for cause, outage := range map[error]network{syscall.ECONNREFUSED: {refuses: true}, io.EOF: {hangsUp: true}, os.ErrDeadlineExceeded: {silent: true}} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			l := build(t, pool, "test", plenty)
			f.set(outage)
			_, met := l.Allow(ctx, "alice")
			require.ErrorIs(t, met, cause)
			assert.NotContains(t, met.Error(), "circuit breaker")
			_, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, cause)
			assert.ErrorContains(t, err, "circuit breaker")
		})
	}
}

func TestRefusedWritesAreAnOutageOnlyForTheCallsThatWrite(t *testing.T) {
	for reply, refuseWrites := range map[string]func(*testing.T, *redistest.Server){
		"MISCONF":    func(_ *testing.T, server *redistest.Server) { server.FailSnapshots() },
		"NOREPLICAS": requireReplica,
	} {
		t.Run(reply, func(t *testing.T) {
			server := redistest.Start(t)
			policy := Policy{Window(2, hour), Blocklist()}
			pool := server.Pool()
			closed, open, fallback := build(t, pool, "test", policy), build(t, pool, "test", policy, WithFailOpen()), build(t, pool, "test", policy, WithFallback(2))
			admit(t, closed.For("spent").Cost(2))
			require.NoError(t, closed.Block(ctx, "blocked", hour))
			refuseWrites(t, server)
			// A new pool meets the fault at its first connection.
			fresh := build(t, poolFunc(server.Pool().GetContext), "test", policy, WithFailOpen())

			for range 5 {
				_, err := closed.Allow(ctx, "alice")
				assert.ErrorIs(t, err, ErrUnavailable)
				assert.ErrorContains(t, err, reply)
				for _, l := range []*Limiter{open, fresh} {
					assert.True(t, admit(t, l.For("alice")).Degraded)
					for _, subject := range []string{"spent", "blocked"} {
						res := allow(t, l, subject)
						assert.False(t, res.Allowed || res.Degraded, subject)
					}
					assert.Equal(t, []int{2}, left(t, l, "alice"))
				}
			}
			assert.Equal(t, 1, atOnce(5, func(int) bool { return allow(t, fallback, "alice").Allowed }))
		})
	}
}

// requireReplica makes a server answer NOREPLICAS.
func requireReplica(t *testing.T, server *redistest.Server) {
	server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
	if _, err := server.Try("EVAL", "return redis.call('SET', 'x', 1)", 0); err == nil {
		t.Skip("Redis 6.2 lets scripts write with too few replicas")
	}
}

func TestServiceIsBackWithinASecondAfterAnyLengthOfSilence(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithTimeout(2*second), WithFailOpen())
		for length := 2 * second; length < 12*second; length += 330 * ms {
			f.set(network{silent: true})
			for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(5 * ms) {
				allow(t, l, "alice")
			}
			f.set(network{})
			require.Less(t, timed(func() {
				for allow(t, l, "alice").Degraded {
					time.Sleep(5 * ms)
				}
			}), second, "after %v", length)
		}
	})
}

func TestADistantRedisIsFoundAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithTimeout(3*second), WithFailOpen())
		f.set(network{refuses: true})
		require.True(t, allow(t, l, "alice").Degraded)
		f.set(network{delay: 700 * ms})
		assert.Less(t, timed(func() {
			for began := time.Now(); allow(t, l, "alice").Degraded && time.Since(began) < minute; {
				time.Sleep(5 * ms)
			}
		}), 10*second)
	})
}

func TestTheTimeoutHoldsWhateverThePoolDoes(t *testing.T) {
	for name, hang := range map[string]func(*fake, *redis.Pool){
		"silent server": func(f *fake, _ *redis.Pool) { f.set(network{silent: true}) },
		"hung dial": func(_ *fake, pool *redis.Pool) {
			pool.Dial = func() (redis.Conn, error) { time.Sleep(minute); return nil, context.DeadlineExceeded }
		},
		"full pool": func(_ *fake, pool *redis.Pool) {
			pool.MaxActive, pool.Wait = 1, true
			held := pool.Get()
			time.AfterFunc(minute, func() { _ = held.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				hang(f, pool)
				assert.Equal(t, 50*ms, timed(func() {
					_, err := build(t, pool, "test", plenty, WithTimeout(50*ms)).Allow(ctx, "alice")
					assert.ErrorIs(t, err, ErrUnavailable)
				}))
				assert.Equal(t, 50*ms, timed(func() {
					hurried, cancel := context.WithTimeout(ctx, 50*ms)
					defer cancel()
					res, err := build(t, pool, "test", plenty, WithFailOpen()).Allow(hurried, "alice")
					assert.ErrorIs(t, err, context.DeadlineExceeded)
					assert.NotErrorIs(t, err, ErrUnavailable)
					assert.False(t, res.Allowed)
				}))
				time.Sleep(2 * minute)
				assert.Zero(t, f.ran.Load(), "nobody who gave up was sent")
			})
		})
	}
}

func TestOnlyAnOutageFailsOpen(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithTimeout(second), WithFailOpen())
		stays := func(ctx context.Context, want error) {
			res, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, want)
			assert.Zero(t, res)
		}
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		stays(cancelled, context.Canceled)

		f.set(network{replies: "NOAUTH Authentication required."})
		stays(ctx, ErrUnavailable)
		f.set(network{})

		pool.MaxActive = 1
		held := pool.Get()
		stays(ctx, ErrUnavailable)
		require.NoError(t, held.Close())
		assert.False(t, allow(t, l, "alice").Degraded)
	})
}

func TestAFloodDoesNotFailOpen(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithTimeout(100*ms), WithFailOpen())
		f.set(network{delay: 30 * ms})
		admitted := atOnce(4000, func(int) bool {
			res, err := l.Allow(ctx, "alice")
			if !res.Allowed {
				assert.ErrorIs(t, err, ErrUnavailable)
			}
			return assert.False(t, res.Degraded) && res.Allowed
		})
		assert.Less(t, admitted, 4000)
		time.Sleep(second)
		assert.Equal(t, admitted, used(t, l), "those who were turned away paid nothing")
	})
}

func TestTheObserverHearsOfEveryOperation(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		var mu sync.Mutex
		var events []Event
		l := build(t, pool, "test", plenty, WithObserver(func(_ context.Context, e Event) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, e)
		}))
		peek(t, l, "alice")
		f.set(network{delay: 7 * ms})
		res := allow(t, l, "alice")
		require.NoError(t, res.Refund(ctx))
		_, _ = l.Wait(ctx, "alice")
		require.NoError(t, l.Charge(ctx, "alice", 2))
		require.NoError(t, l.Reset(ctx, "alice"))
		_, err := l.Allow(ctx, "")

		var ops []string
		for _, e := range events {
			ops = append(ops, e.Op)
		}
		require.Equal(t, []string{"peek", "allow", "refund", "wait", "charge", "reset", "allow"}, ops)
		assert.Equal(t, Event{Limiter: "test", Op: "allow", Subject: "alice", Result: res, Elapsed: 7 * ms}, events[1])
		assert.Equal(t, err, events[6].Err)
	})
}

func TestAClosedPoolIsAnOutageAndIsNotDialled(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFailOpen())
		require.NoError(t, pool.Close())
		for range 100 {
			assert.True(t, allow(t, l, "alice").Degraded)
			time.Sleep(20 * ms)
		}
		assert.Zero(t, f.dials.Load())
	})
}

func TestAnErrorReplyIsStillARedigoError(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		const text = "OOM command not allowed when used memory > 'maxmemory'."
		f.set(network{replies: text})
		_, err := build(t, pool, "test", plenty).Allow(ctx, "alice")
		var reply redis.Error
		require.ErrorAs(t, err, &reply)
		assert.EqualValues(t, text, reply)
	})
}

func TestAFullPoolIsAnOutageOnlyIfRedisHangs(t *testing.T) {
	for _, wait := range []bool{false, true} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			pool.MaxActive, pool.Wait = 1, wait
			held := pool.Get()
			defer held.Close()
			l := build(t, pool, "test", plenty, WithTimeout(second), WithFailOpen())
			_, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, ErrUnavailable)
			f.set(network{silent: true})
			assert.True(t, allow(t, l, "alice").Degraded)
		})
	}
}

func TestIdleConnectionsThatDiedSilentlyCostNoError(t *testing.T) {
	for name, wrap := range map[string]func(*redis.Pool) Pool{
		"a *redis.Pool":  func(pool *redis.Pool) Pool { return pool },
		"any other Pool": func(pool *redis.Pool) Pool { return poolFunc(pool.GetContext) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				l := build(t, wrap(pool), "test", plenty, WithTimeout(2*second), WithFailOpen())
				allow(t, l, "alice")
				var held []redis.Conn
				for range pool.MaxIdle {
					held = append(held, pool.Get())
				}
				for _, conn := range held {
					require.NoError(t, conn.Close())
				}
				f.set(network{epoch: 1, oldIsSilent: true})
				time.Sleep(2 * second)
				assert.False(t, allow(t, l, "alice").Degraded)
				assert.Equal(t, 2, used(t, l))
			})
		})
	}
}

func TestManyLimitersWaitForAFullPoolAsOneDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		full := poolFunc(func(context.Context) (redis.Conn, error) {
			tries.Add(1)
			return nil, redis.ErrPoolExhausted
		})
		assert.Zero(t, atOnce(1000, func(i int) bool {
			res, _ := build(t, &full, fmt.Sprint(i), plenty, WithTimeout(100*ms), WithFailOpen()).Allow(ctx, "alice")
			return res.Allowed
		}))
		assert.Less(t, tries.Load(), int64(300), "two workers, each once a millisecond")
		time.Sleep(second)
	})
}

func TestAFloodOfRefusedCallsDoesNotStarveOtherSubjects(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		pool.MaxIdle = 2
		l := build(t, pool, "test", Policy{Sliding(4000, hour)}, WithTimeout(200*ms))
		allow(t, l, "flood")
		f.set(network{delay: 20 * ms})
		var calls sync.WaitGroup
		var shed atomic.Int64
		for i := range 600 {
			if i%30 == 0 {
				calls.Go(func() {
					res, err := l.Allow(ctx, fmt.Sprint(i))
					assert.True(t, res.Allowed, err)
				})
			}
			calls.Go(func() {
				if _, err := l.AllowN(ctx, "flood", 4000); errors.Is(err, ErrUnavailable) {
					shed.Add(1)
				}
			})
			time.Sleep(ms)
		}
		calls.Wait()
		assert.Greater(t, shed.Load(), int64(400))
	})
}

func TestTheBreakerStaysOpenForLimitersThatAreMadeForEachCall(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		f.set(network{silent: true})
		call := func() {
			_, err := build(t, pool, "test", plenty, WithTimeout(second)).Allow(ctx, "alice")
			assert.ErrorIs(t, err, ErrUnavailable)
		}
		assert.Equal(t, second, timed(call))
		for range 10 {
			time.Sleep(800 * ms)
			runtime.GC()
			assert.Less(t, timed(call), 100*ms)
		}
	})
}
