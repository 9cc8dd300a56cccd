package apitest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func TestFlushSendsNothingIfThereIsNothingToDo(t *testing.T) {
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	unused, idle := noRedis(t), &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, idle, "test", Policy{Window(5, hour), Concurrent(5, hour)})
	allow(t, l, "alice").Hold(ctx)()
	require.NoError(t, errors.Join(l.Charge(ctx, "alice", 1), l.Reset(ctx, "alice")))
	idle.calls.Store(0)
	for _, pool := range []Pool{unused, Sharded(unused), idle, memory.NewPool()} {
		assert.NoError(t, errors.Join(Flush(ctx, pool), Flush(cancelled, pool)))
	}
	assert.Zero(t, idle.calls.Load())
}

func TestFlushNamesABadArgument(t *testing.T) {
	var none context.Context
	assert.ErrorContains(t, Flush(none, memory.NewPool()), "context")
	assert.ErrorContains(t, Flush(ctx, nil), "nil")
	assert.ErrorContains(t, Flush(ctx, (*redis.Pool)(nil)), "nil")
	assert.ErrorContains(t, Flush(ctx, Sharded(poolFunc(deadPool().GetContext))), "pointer")
}

func TestFlushFinishesTheWorkOfAPoolAndOfItsShardedForm(t *testing.T) {
	for _, flushed := range []func(Pool) Pool{func(p Pool) Pool { return p }, Sharded} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			var results []Result
			for _, each := range []Pool{pool, Sharded(pool)} {
				results = append(results, allow(t, build(t, each, "test", plenty), "alice"))
				admitTimes(t, build(t, each, "test", plenty, WithPrefetch()), 9)
			}
			meetOutage(t, f, build(t, pool, "test", plenty), network{refuses: true}) // so that no attempt may have run
			for _, res := range results {
				require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
			}
			hurried, cancel := context.WithTimeout(ctx, second)
			defer cancel()
			assert.Equal(t, context.DeadlineExceeded, Flush(hurried, flushed(pool)))

			f.set(network{epoch: 1})
			require.NoError(t, Flush(ctx, flushed(pool)))
			assert.Equal(t, []string{"rl:{test:alice}:w3600000"}, keys(t, pool))
			assert.Equal(t, 18, charged(t, pool, plenty))
		})
	}
}

func TestFlushRefundsAllotmentsAtOnceAndLeavesTheLimiterUsable(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		for calls := 9; calls <= 18; calls += 9 {
			admitTimes(t, l, 9)
			require.Greater(t, charged(t, pool, plenty), calls)
			assert.Zero(t, timed(func() { require.NoError(t, Flush(ctx, pool)) }))
			assert.Equal(t, calls, charged(t, pool, plenty))
		}
	})
}

func TestFlushWaitsForCallsInProgressAndNotForThoseThatFollow(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := distant(server, 100*ms)
		l := build(t, pool, "test", plenty)
		var results []Result
		for range 100 {
			results = append(results, allow(t, l, "alice"))
		}
		var refunding sync.WaitGroup
		defer refunding.Wait()
		for i, res := range results { // some are always on their way, for six seconds
			refunding.Go(func() {
				time.Sleep(time.Duration(i) * 60 * ms)
				assert.NoError(t, res.Refund(ctx))
			})
		}
		synctest.Wait()
		assert.Less(t, timed(func() { require.NoError(t, Flush(ctx, pool)) }), second)
		assert.Less(t, charged(t, server, plenty), 100)
	})
}

func TestFlushFindsTheWorkOfALimiterThatIsGone(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *fake, pool *redis.Pool) {
		require.NoError(t, allow(t, build(t, pool, "test", plenty), "alice").Refund(ctx))
		liveHeap()
		require.NoError(t, Flush(ctx, pool))
		assert.Empty(t, keys(t, pool))
	})
}

func TestSpentMarkersAreDeletedTogetherASecondLater(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		for deletions, sharding := range map[int]func(Pool) Pool{1: func(p Pool) Pool { return p }, 3: Sharded} {
			pool := &tap{Pool: server}
			l := build(t, sharding(pool), "test", plenty)
			for i := range 30 {
				require.NoError(t, allow(t, l, strconv.Itoa(i%3)).Refund(ctx))
			}
			require.Len(t, keys(t, server.(*redis.Pool)), 30)
			pool.calls.Store(0)
			time.Sleep(second + ms)
			assert.Empty(t, keys(t, server.(*redis.Pool)))
			assert.EqualValues(t, deletions, pool.calls.Load())
		}
	})
}

func TestAMarkerStaysOnlyIfAnEarlierAttemptMayHaveRun(t *testing.T) {
	for markers, fault := range []network{{refuses: true}, {silent: true}} {
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			res := allow(t, build(t, pool, "test", plenty, WithTimeout(second)), "alice")
			if fault.refuses { // otherwise its first attempt would meet a broken connection
				meetOutage(t, f, build(t, pool, "test", plenty), fault)
			}
			f.set(fault)
			require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
			endOutage(f)
			require.NoError(t, Flush(ctx, pool))
			assert.Len(t, keys(t, pool), markers)
		})
	}
}

func TestAPoolIsFreedOnceItsUpdatesAreDone(t *testing.T) {
	server := startEmbedded(t, noon)
	f := &faulty{Pool: server.Pool()}
	pool := f.tap()
	res := allow(t, build(t, pool, "test", plenty), "alice")
	f.loseCalls.Store(2)
	require.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
	collected(t, weak.Make(pool))
	assert.Zero(t, used(t, build(t, server.Pool(), "test", plenty)))
}
