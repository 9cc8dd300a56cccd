package apitest

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/testbytes"
	"github.com/limiter/limiter/memory"
)

func TestACachedRefusalCountsDownForASecond(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Cooldown(minute)}, WithRefusalCache(8))
		allow(t, l, "alice")
		allow(t, l, "alice").Rules[0].Rule = "a caller's own copy"
		time.Sleep(999 * ms)
		res := allow(t, l, "alice")
		assert.Equal(t, minute-999*ms, res.RetryAfter)
		assert.Equal(t, []Status{res.Status}, res.Rules)
		assert.EqualValues(t, 2, f.ran.Load())

		time.Sleep(ms)
		allow(t, l, "alice")
		assert.EqualValues(t, 3, f.ran.Load())
	})
}

func TestACachedRefusalNeverOutlivesItsWait(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Cooldown(100 * ms)}, WithRefusalCache(8))
		allow(t, l, "alice")
		time.Sleep(allow(t, l, "alice").RetryAfter)
		allow(t, l, "alice")
		assert.EqualValues(t, 3, f.ran.Load())
	})
}

func TestTheCacheKnowsCostsRefundsAndResets(t *testing.T) {
	l := build(t, startEmbedded(t, noon).Pool(), "test", Policy{Window(3, hour)}, WithRefusalCache(8))
	allow(t, l, "alice")
	res, err := l.AllowN(ctx, "alice", 3)
	require.NoError(t, err)
	require.False(t, res.Allowed)
	assert.True(t, allow(t, l, "alice").Allowed, "a smaller cost fits")

	last := allow(t, l, "alice")
	require.False(t, allow(t, l, "alice").Allowed)
	require.NoError(t, last.Refund(ctx))
	assert.True(t, allow(t, l, "alice").Allowed)

	require.False(t, allow(t, l, "alice").Allowed)
	require.NoError(t, l.Reset(ctx, "alice"))
	assert.True(t, allow(t, l, "alice").Allowed)
}

func TestTheCacheIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Between(1, noon.Add(hour), noon.Add(day))}, WithRefusalCache(3))
		for i := range 20 {
			allow(t, l, fmt.Sprint(i%10))
		}
		assert.GreaterOrEqual(t, f.ran.Load(), int64(17))
	})
}

func TestAnAdmissionDropsARefusalWhoseWaitItMadeLonger(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Bucket(1, minute, 3)}, WithRefusalCache(8))
		for _, wait := range []time.Duration{minute, 2 * minute} {
			require.True(t, allow(t, l, "alice").Allowed)
			res, err := l.AllowN(ctx, "alice", 3)
			require.NoError(t, err)
			assert.Equal(t, wait, res.RetryAfter)
		}
	})
}

func TestARefusalThatAResetOvertookIsNotCached(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Cooldown(hour)}, WithRefusalCache(8))
	var overtake atomic.Bool
	pool.around = func(_ []any, run func() (any, error)) (any, error) {
		reply, err := run()
		if overtake.Swap(false) {
			assert.NoError(t, l.Reset(ctx, "alice"))
		}
		return reply, err
	}
	allow(t, l, "alice")
	overtake.Store(true)
	require.False(t, allow(t, l, "alice").Allowed)
	assert.True(t, allow(t, l, "alice").Allowed)
}

func TestAnotherSubjectsChangesDoNotKeepARefusalOutOfTheCache(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Window(100, hour)}, WithRefusalCache(64))
	var overtaking atomic.Pointer[Result]
	pool.around = func(_ []any, run func() (any, error)) (any, error) {
		if res := overtaking.Swap(nil); res != nil {
			assert.NoError(t, res.Settle(ctx, l.For("busy").Cost(0)))
		}
		return run()
	}
	const subjects = 20
	cached := 0
	for i := range subjects {
		subject := fmt.Sprint("flood", i)
		admit(t, l.For(subject).Cost(100))
		res := admit(t, l.For("busy"))
		overtaking.Store(&res)
		require.False(t, allow(t, l, subject).Allowed)
		before := pool.calls.Load()
		require.False(t, allow(t, l, subject).Allowed)
		if pool.calls.Load() == before {
			cached++
		}
	}
	assert.GreaterOrEqual(t, cached, subjects-2, "a hash may collide")
}

func TestReleasingAHoldClearsTheCacheAndRenewingDoesNot(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", Policy{Concurrent(5, 900*ms), Cooldown(hour)}, WithRefusalCache(8))
		release := admit(t, l.For("alice")).Hold(ctx)
		require.Equal(t, 4, allow(t, l, "alice").Rules[0].Remaining)
		time.Sleep(500 * ms)
		assert.Equal(t, 400*ms, allow(t, l, "alice").Rules[0].RefillAfter, "the refusal is from before the renewal")
		release()
		assert.Equal(t, 5, allow(t, l, "alice").Rules[0].Remaining)
	})
}

func TestARefusalThatAlsoNeedsASlotIsNotCached(t *testing.T) {
	pool, _ := memoryAt(noon)
	policy := Policy{Concurrent(1, day), Cooldown(hour)}
	release := admit(t, build(t, pool, "test", policy).For("alice")).Hold(ctx)
	cached := build(t, pool, "test", policy, WithRefusalCache(8))
	require.Equal(t, day, allow(t, cached, "alice").RetryAfter)
	release()
	assert.Equal(t, hour, allow(t, cached, "alice").RetryAfter)
}

func TestASmallCacheTakesLittleMemory(t *testing.T) {
	pool := memory.NewPool()
	bytesEach := func(opts ...Option) uint64 {
		return testbytes.Allocated(func() {
			for range 1000 {
				build(t, pool, "test", plenty, opts...)
			}
		}) / 1000
	}
	assert.Less(t, bytesEach(WithRefusalCache(1)), bytesEach()+1000)
}
