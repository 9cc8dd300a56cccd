package apitest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func TestStores(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start func(*testing.T) opener
		wrap  func(Pool) Pool
	}{
		"memory": {onMemory, nil}, "memory sharded": {onMemory, Sharded},
		"miniredis": {onMiniredis, nil}, "miniredis sharded": {onMiniredis, Sharded},
		"redis": {onRedis, nil}, "redis sharded": {onRedis, Sharded}, "redis found to be sharded": {onRedis, crossSlot},
		"redis that returns tables by length": {onRedis, func(pool Pool) Pool { return redistest.ReturningTablesByLength(pool.(*redis.Pool)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := c.start(t)
			storetest.Run(t, func(t *testing.T, start time.Time) (Pool, func(time.Duration)) {
				pool, advance := open(start)
				check := func() { everyKeyExpires(t, pool) }
				t.Cleanup(check)
				wrapped := pool
				if c.wrap != nil {
					wrapped = c.wrap(pool)
				}
				return wrapped, func(d time.Duration) { check(); advance(d) }
			})
		})
	}
}

func everyKeyExpires(t *testing.T, pool Pool) {
	if pool, ok := pool.(*redis.Pool); ok {
		for _, key := range keys(t, pool) {
			require.Positive(t, do(t, pool, "PTTL", key), key)
		}
	}
}

func TestConcurrentCallersGetExactlyTheLimit(t *testing.T) {
	onBothLive(t, func(t *testing.T, pool *redis.Pool) {
		for _, limit := range []Limit{Window(50, hour), Sliding(50, hour), Bucket(1, day, 50), Between(50, noon, noon.AddDate(100, 0, 0)), Concurrent(50, hour)} {
			var limiters [4]*Limiter
			for i := range limiters {
				limiters[i] = build(t, pool, "shared", Policy{limit})
			}
			assert.Equal(t, 50, atOnce(200, func(i int) bool { return allow(t, limiters[i%4], "alice").Allowed }))
		}
	})
}

func TestUnlimitedNeedsNoRedis(t *testing.T) {
	res := allow(t, build(t, noRedis(t), "test", Policy{Unlimited()}), "alice")
	assert.True(t, res.Allowed)
	assert.Zero(t, res.Status)
	assert.Empty(t, res.Rules)
	assert.NoError(t, res.Refund(ctx))
}

func TestARuleThatKeepsMissingTheClockIsAskedFiveTimes(t *testing.T) {
	s := startEmbedded(t, noon)
	asked := 0
	l := build(t, s.Pool(), "test", Policy{ruleOf(func(_ string, now time.Time) Limit {
		asked++
		s.Advance(second)
		return Between(1, now, now.Add(ms))
	})})
	_, err := l.Allow(ctx, "alice")
	assert.ErrorContains(t, err, "drift")
	assert.Equal(t, 5, asked)
	assert.Empty(t, keys(t, s.Pool()))
}

func TestAClockThatStepsBackTakesNoQuotaFromABucket(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, advance func(time.Duration)) {
		l := build(t, pool, "test", Policy{Bucket(100, minute, 100)})
		first := allow(t, l, "alice")
		advance(-5 * minute)
		assert.Equal(t, 99, peek(t, l, "alice").Remaining)
		admit(t, l.For("alice").Cost(99))
		wait := allow(t, l, "alice").RetryAfter
		advance(wait - ms)
		assert.Equal(t, ms, allow(t, l, "alice").RetryAfter)
		require.NoError(t, first.Refund(ctx))
		assert.LessOrEqual(t, peek(t, l, "alice").Remaining, 1)
	})
}

func TestRetryAfterStaysTrueWhenTheClockStepsBack(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, advance func(time.Duration)) {
		for i, limit := range []Limit{Window(1, minute), Sliding(1, minute), Bucket(1, minute, 1), Concurrent(1, minute), Backoff(hour, minute)} {
			l := build(t, pool, fmt.Sprint("test", i), Policy{limit})
			allow(t, l, "alice")
			advance(-5 * minute)
			res := allow(t, l, "alice")
			advance(res.RetryAfter - ms)
			assert.Equal(t, ms, allow(t, l, "alice").RetryAfter, res.Rule)
			advance(ms)
			assert.True(t, allow(t, l, "alice").Allowed, res.Rule)
		}
	})
}

func TestTheObserverHearsOfBlocksPeeksWaitsAndSettlements(t *testing.T) {
	var heard []string
	observe := WithObserver(func(_ context.Context, e Event) {
		heard = append(heard, fmt.Sprint(e.Limiter, " ", e.Op, " ", e.Subject, " ", e.Err != nil))
	})
	pool := memory.NewPool()
	a, b := build(t, pool, "a", Policy{Blocklist(), Concurrent(1, hour)}, observe), build(t, pool, "b", plenty, observe)
	require.NoError(t, a.Block(ctx, "x", hour))
	require.NoError(t, a.Unblock(ctx, "x"))
	require.Error(t, b.Block(ctx, "y", hour))
	_, err := PeekAll(ctx, a.For("x"), b.For("y"))
	require.NoError(t, err)
	res, err := WaitAll(ctx, a.For("x"), b.For("y"))
	require.NoError(t, err)
	res.Hold(ctx)()
	assert.Equal(t, []string{
		"a block x false", "a unblock x false", "b block y true", "a peek x false", "b peek y false", "a wait x false", "b wait y false",
	}, heard)
	require.NoError(t, res.Settle(ctx, b.For("y").Cost(3)))
	assert.Contains(t, heard, "b settle y false")
}
