package apitest

import (
	"context"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func TestUsageTakesOneRoundTripAndWritesNothing(t *testing.T) {
	countingCalls(t, func(t *testing.T, pool *tap) {
		l := build(t, Sharded(pool), "test", Policy{Window(5, hour), Sliding(5, hour), Bucket(1, hour, 5)})
		assert.Len(t, usageOf(t, l, "alice"), 3)
		assert.EqualValues(t, 1, pool.calls.Load())
		assert.Empty(t, keys(t, pool.Pool.(*redis.Pool)))
	})
}

func TestUsageOfSlidingWindowsSharesABatchAsPeekDoes(t *testing.T) {
	countingCalls(t, func(t *testing.T, server *tap) {
		pool := distant(server, 10*ms)
		l := build(t, pool, "test", Policy{Sliding(5, hour)})
		atOnce(20, func(int) bool { return len(usageOf(t, l, "alice")) == 1 })
		assert.LessOrEqual(t, pool.calls.Load(), int64(10))
	})
}

func TestUsageIsAnErrorInAnOutageUnderAnyOption(t *testing.T) {
	for _, opt := range []Option{WithFailOpen(), WithFallback(1)} {
		usage, err := build(t, deadPool(), "test", plenty, opt).Usage(ctx, "alice")
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Nil(t, usage)
	}
}

func TestUsageIgnoresTheRefusalCache(t *testing.T) {
	pool, _ := memoryAt(noon)
	policy := Policy{Window(1, hour)}
	l := build(t, pool, "test", policy, WithRefusalCache(10))
	require.Equal(t, 1, untilRefused(t, l))
	require.NoError(t, build(t, pool, "test", policy).Charge(ctx, "alice", 4))
	assert.Equal(t, 5, usageOf(t, l, "alice")[0].Used)
}

func TestUsageCountsAnAllotmentAsUsedAndLeavesItAlone(t *testing.T) {
	asTimePasses(t, func(t *testing.T, pool Pool) {
		l := build(t, pool, "test", plenty, WithPrefetch())
		admitTimes(t, l, 9)
		for range 2 {
			usage := usageOf(t, l, "alice")[0]
			assert.Equal(t, 13, usage.Used)
			assert.Equal(t, million-13, usage.Remaining)
		}
		assert.Equal(t, []int{million - 9}, left(t, l, "alice"))
	})
}

func TestUsageTellsTheObserverAndChecksItsInput(t *testing.T) {
	var events []Event
	observe := WithObserver(func(_ context.Context, e Event) {
		e.Elapsed = 0
		events = append(events, e)
	})
	l := build(t, memory.NewPool(), "test", plenty, observe, storetest.LowerCase(), WithHashedSubjects(oldSecret))
	require.NoError(t, l.Charge(ctx, "alice", 3))
	assert.Equal(t, 3, usageOf(t, l, "ALICE")[0].Used)
	assert.Equal(t, Event{Limiter: "test", Op: "usage", Subject: "alice"}, events[1])

	_, err := l.Usage(ctx, "")
	assert.ErrorIs(t, err, ErrInvalid)
	assert.Equal(t, err, events[2].Err)
	_, err = new(Limiter).Usage(ctx, "alice")
	assert.ErrorIs(t, err, ErrInvalid)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err = l.Usage(cancelled, "alice")
	assert.ErrorIs(t, err, context.Canceled)
}

func TestUsageAllocatesNothingForEachRule(t *testing.T) {
	l := build(t, memory.NewPool(), "test", sixteenRules())
	allow(t, l, "alice")
	assert.Less(t, testing.AllocsPerRun(1000, func() { usageOf(t, l, "alice") }), 16.0)
}
