package apitest

import (
	"context"
	"errors"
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

// These tests check when the pool stops repeating an update, and who hears of it.

func assertGivenUp(t *testing.T, err error, reason string) {
	t.Helper()
	assert.ErrorIs(t, err, ErrNever)
	assert.NotErrorIs(t, err, ErrUnavailable)
	assert.ErrorContains(t, err, reason)
}

func TestAnUpdateIsGivenUpAfterAnHourOrWhenThePoolIsClosed(t *testing.T) {
	for reason, c := range map[string]struct {
		meanwhile func(*redis.Pool)
		after     time.Duration
	}{
		"for an hour": {func(*redis.Pool) {}, hour},
		"closed pool": {func(pool *redis.Pool) { _ = pool.Close() }, second},
	} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			observer, observe := listen()
			l := build(t, Sharded(pool), "test", Policy{Window(100, day), Concurrent(1, day)}, observe)
			settled, refunded := admit(t, l.For("alice"), l.For("bob")), admit(t, l.For("carol"))
			settle := func() error { return settled.Settle(ctx, l.For("alice").Cost(5), l.For("bob").Cost(0)) }
			f.set(network{refuses: true})
			require.ErrorIs(t, settle(), ErrUnavailable)
			require.ErrorIs(t, refunded.Refund(ctx), ErrUnavailable)
			settled.Hold(ctx)()
			c.meanwhile(pool)
			assert.InDelta(t, c.after+second/2, timed(func() { assertGivenUp(t, Flush(ctx, pool), reason) }), float64(second/2))

			endOutage(f)
			assertGivenUp(t, settle(), reason)
			assertGivenUp(t, refunded.Refund(ctx), reason)
			assert.NoError(t, Flush(ctx, pool), "nothing was given up meanwhile")
			assert.EqualValues(t, 3, f.ran.Load(), "only the admissions were sent")
			for op, requests := range map[string]int{"settle": 2, "refund": 1, "hold": 2} {
				heard := observer.of(op)
				require.Len(t, heard, 2*requests, op)
				assert.ErrorIs(t, heard[0], ErrUnavailable)
				assertGivenUp(t, heard[requests], reason)
			}
		})
	}
}

func TestAPoolThatIsClosedForAMomentLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *fake, open *redis.Pool) {
		closed := &redis.Pool{}
		require.NoError(t, closed.Close())
		var current atomic.Pointer[redis.Pool]
		current.Store(open)
		pool := poolFunc(func(ctx context.Context) (redis.Conn, error) { return current.Load().GetContext(ctx) })
		l := build(t, &pool, "test", plenty)
		for range 3 {
			res := allow(t, l, "alice")
			current.Store(closed)
			require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
			time.AfterFunc(900*ms, func() { current.Store(open) })
			require.NoError(t, Flush(ctx, &pool))
		}
		assert.Zero(t, used(t, l))
	})
}

func TestAnUpdateBeyondAHundredThousandIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := memory.NewPool(memory.WithMaxKeys(1))
		l := build(t, pool, "test", Policy{Window(1e6, minute)})
		results := make([]Result, 100_001)
		for i := range results {
			results[i] = allow(t, l, "alice")
		}
		time.Sleep(minute)
		allow(t, l, "bob") // takes the only key
		for _, res := range results[1:] {
			require.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(2)), ErrUnavailable)
		}
		assertGivenUp(t, results[0].Settle(ctx, l.For("alice").Cost(2)), "100000 others")
		require.NoError(t, errors.Join(l.Reset(ctx, "bob"), Flush(ctx, pool)))
		assert.Equal(t, 100_000, used(t, l))
	})
}

func TestAFailureHalfwayIsNeitherDoubledNorASuccess(t *testing.T) {
	server := redistest.Start(t)
	l := build(t, server.Pool(), "test", Policy{Window(100, hour), Sliding(100, hour)})
	res := admit(t, l.For("alice").Cost(50))
	server.Do("ACL", "SETUSER", "default", "-lrem")
	assertGivenUp(t, res.Settle(ctx, l.For("alice").Cost(40)), "permission")
	server.Do("ACL", "SETUSER", "default", "+lrem")
	assertGivenUp(t, res.Settle(ctx, l.For("alice").Cost(40)), "halfway")
	assert.Equal(t, []int{60, 50}, left(t, l, "alice"))
}

func TestARepeatThatFindsABrokenKeyIsGivenUp(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		res := allow(t, build(t, pool, "test", plenty), "alice")
		do(t, pool, "SET", "rl:{test:alice}:w3600000", "text", "KEEPTTL")
		f.set(network{refuses: true})
		require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
		f.set(network{})
		assertGivenUp(t, Flush(ctx, pool), "WRONGTYPE")
	})
}

func TestTheObserverHearsThatARollbackWasGivenUp(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		var calls atomic.Int64
		pool := refusingWrites(server, func(args []any) bool { return touches(args, "alice") && calls.Add(1) > 1 })
		observer, observe := listen()
		l := build(t, Sharded(pool), "test", Policy{Cooldown(day), Window(5, day)}, observe)
		admit(t, l.For("bob"))
		require.False(t, askAll(t, l.For("alice"), l.For("bob")).Allowed)
		assertGivenUp(t, Flush(ctx, pool), "NOREPLICAS")
		require.Len(t, observer.of("refund"), 1)
		assertGivenUp(t, observer.of("refund")[0], "for an hour")
	})
}

func TestOneShardsLossEndsTheCallersLoopAndAnotherShardIsStillRepeated(t *testing.T) {
	server := redistest.Start(t)
	var down atomic.Bool
	pool := Sharded(refusingWrites(server.Pool(), func(args []any) bool { return down.Load() && touches(args, "alice") }))
	window, sliding := build(t, pool, "test", plenty), build(t, pool, "sliding", Policy{Sliding(9, hour)})
	res := admit(t, window.For("alice"), sliding.For("bob"))
	server.Do("ACL", "SETUSER", "default", "-lrem")
	down.Store(true)
	assertGivenUp(t, res.Refund(ctx), "halfway")
	down.Store(false)
	require.NoError(t, Flush(ctx, pool))
	assert.Zero(t, used(t, window))
	assertGivenUp(t, res.Refund(ctx), "halfway")
}
