package apitest

import (
	"context"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
)

// These tests check that a caller who got an error pays nothing.

var oneOfEachKind = Policy{Window(9, hour), Daily(9, time.UTC), Sliding(9, hour), Bucket(1, hour, 9), Cooldown(hour), Backoff(hour, hour), Concurrent(9, hour)}

func TestAnAdmissionWhoseCallerHasLeftIsRefunded(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		untouched := left(t, build(t, server, "test", oneOfEachKind), "alice")
		for _, pool := range []Pool{distant(server, 40*ms), Sharded(distant(server, 40*ms))} {
			l := build(t, pool, "test", oneOfEachKind)
			for _, call := range []func(context.Context, ...Request) (Result, error){AllowAll, WaitAll} {
				for _, after := range []time.Duration{ms, 15 * ms, 39 * ms} {
					leaving, cancel := context.WithTimeout(ctx, after)
					_, err := call(hiddenDeadline{leaving}, l.For("alice").Cost(4), l.For("bob").Cost(4))
					cancel()
					require.ErrorIs(t, err, context.DeadlineExceeded)
					require.NoError(t, Flush(ctx, pool))
					require.Equal(t, untouched, left(t, l, "alice"))
					require.Equal(t, untouched, left(t, l, "bob"))
				}
			}
		}
	})
}

// A hiddenDeadline ends without notice, as when a client hangs up.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

func TestAConnectionWaitsForHalfASecondAfterTheTimeout(t *testing.T) {
	for _, deadline := range []time.Duration{50 * ms, minute} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			l := build(t, pool, "test", plenty, WithTimeout(2*second))
			peek(t, l, "alice")
			hurried, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			f.ran.Store(0)
			f.set(network{delay: 2500 * ms})
			time.AfterFunc(ms, func() { f.set(network{}) })
			_, err := l.Allow(hurried, "alice")
			require.Error(t, err)
			require.NoError(t, Flush(ctx, pool))
			assert.EqualValues(t, 3, f.ran.Load(), "the admission, its refund, and the deletion of the marker")
			assert.Zero(t, used(t, l))
		})
	}
}

// These connections keep no timeout of ours, and neither do those of go-redis.
func TestAReplyThatComesEvenLaterIsRefundedThoughFlushDoesNotWaitForIt(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		pool.replyDelay.Store(int64(10 * second))
		_, err := build(t, pool, "test", plenty, WithTimeout(2*second)).Allow(ctx, "alice")
		require.ErrorIs(t, err, ErrUnavailable)
		assert.Equal(t, 600*ms, timed(func() { require.NoError(t, Flush(ctx, pool)) }))
		require.Equal(t, 1, charged(t, server, plenty))
		time.Sleep(10 * second)
		assert.Zero(t, charged(t, server, plenty))
	})
}

func TestALateReplyKeepsTheChargeOnlyOfWorkThatWasDone(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		policy := Policy{Window(10, hour), Concurrent(10, hour)}
		for name, c := range map[string]struct {
			survive  Option
			admitted bool
			cost     int
			left     []int
		}{
			"failed-open": {WithFailOpen(), true, 4, []int{6, 10}},
			"fell-back":   {WithFallback(2), true, 4, []int{6, 10}},
			"refused":     {WithFallback(2), false, 4, []int{10, 10}},
			"too-costly":  {WithFallback(2), false, 6, []int{10, 10}},
		} {
			f := &faulty{Pool: server}
			pool := newLagging(f.tap())
			l := build(t, pool, name, policy, c.survive, WithTimeout(second))
			if name == "refused" {
				f.loseCalls.Store(1)
				require.True(t, admit(t, l.For("alice").Cost(5)).Degraded)
			}
			pool.replyDelay.Store(int64(1400 * ms))
			res, _ := l.AllowN(ctx, "alice", c.cost)
			require.Equal(t, c.admitted, res.Allowed, name)
			require.NoError(t, Flush(ctx, pool))
			assert.Equal(t, c.left, left(t, build(t, server, name, policy), "alice"), name)
		}
	})
}

func TestALateReplyOfAShardThatFellBackIsRefundedIfALaterShardRefusesOrFails(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, Sharded(pool), "test", Policy{Window(1, hour)}, WithFallback(1), WithTimeout(second))
		admit(t, l.For("spent"))
		do(t, server.(*redis.Pool), "HSET", "rl:{test:broken}:w3600000", "a", "b")
		for _, last := range []string{"spent", "broken"} {
			pool.replyDelay.Store(int64(1400 * ms))
			res, _ := AllowAll(ctx, l.For("before-"+last), l.For(last))
			require.False(t, res.Allowed)
			time.Sleep(5 * second)
			assert.Equal(t, []int{1}, left(t, build(t, server, "test", Policy{Window(1, hour)}), "before-"+last), last)
		}
	})
}

func TestHangingUpBuysNoSendAndNoGuess(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := distant(server, 40*ms)
		codes := buildCodes(t, pool, CodesConfig{Sends: Policy{Window(5, hour)}, Guesses: Policy{Window(5, hour)}})
		ip := build(t, pool, "test", plenty)
		code := issue(t, codes, login)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { _, err := codes.Issue(ctx, login, ip.For("alice")); return err },
			func(ctx context.Context) error { return codes.Verify(ctx, login, wrong(code), ip.For("alice")) },
		} {
			leaving, cancel := context.WithCancel(ctx)
			time.AfterFunc(30*ms, cancel)
			require.ErrorIs(t, call(leaving), context.Canceled)
		}
		time.Sleep(5 * second)
		rules := peekCode(t, codes, login).Rules
		assert.Equal(t, []int{3, 4, 2}, []int{rules[0].Remaining, rules[1].Remaining, used(t, ip)})
	})
}

func TestHangingUpAtAnyShardOfAGuessIsNotRefundedEither(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := Sharded(distant(server, 40*ms))
		ip := build(t, pool, "test", plenty)
		for i, after := range []time.Duration{30 * ms, 70 * ms} {
			leaving, cancel := context.WithCancel(ctx)
			time.AfterFunc(after, cancel)
			require.ErrorIs(t, buildCodes(t, pool, CodesConfig{}).Verify(leaving, login, "123456", ip.For("alice")), context.Canceled)
			time.Sleep(5 * second)
			assert.Equal(t, i+1, used(t, ip))
		}
	})
}

func TestRedisDoesNotRunADecisionAfterItsCallersDeadline(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", plenty, WithTimeout(2*second))
		codes := buildCodes(t, pool, CodesConfig{}, WithTimeout(minute))
		peek(t, l, "shows Redis's clock")

		pool.callDelay.Store(int64(3 * second))
		_, err := l.Allow(ctx, "alice")
		require.ErrorIs(t, err, ErrUnavailable)
		time.Sleep(5 * second)

		hurried, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		pool.callDelay.Store(int64(400 * ms))
		_, err = codes.Issue(hurried, login)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(5 * second)
		assert.Empty(t, keys(t, server.(*redis.Pool)))
	})
}

func TestAJumpOfRedissClockCostsOneRoundTripAndNoneOnMiniredis(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		pool := &tap{Pool: s.Pool()}
		l := build(t, pool, "test", Policy{Window(5, day)})
		allow(t, l, "alice")
		s.Advance(hour)
		pool.calls.Store(0)
		allow(t, l, "alice")
		assert.Equal(t, 2, allow(t, l, "alice").Remaining)
		want := 3
		if _, isMiniredis := s.(*embedded.Server); isMiniredis {
			want = 2
		}
		assert.EqualValues(t, want, pool.calls.Load())
	})
}
