package apitest

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func isFull(t *testing.T, err error) {
	t.Helper()
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.ErrorContains(t, err, "full")
}

func TestAFullMemoryStoreRefusesNewKeysAndKeepsTheOld(t *testing.T) {
	for name, opt := range map[string]Option{"closed": WithPrefix("rl"), "failing open": WithFailOpen(), "with a fallback": WithFallback(1)} {
		t.Run(name, func(t *testing.T) {
			pool, advance := memoryAt(noon, memory.WithMaxKeys(100))
			l := build(t, pool, "test", Policy{Window(2, minute), Blocklist()}, opt)
			for i := range 100 {
				admit(t, l.For(strconv.Itoa(i)))
			}
			res, err := l.Allow(ctx, "late")
			isFull(t, err)
			assert.Zero(t, res)
			isFull(t, l.Charge(ctx, "late", 1))
			isFull(t, l.Block(ctx, "0", hour))
			assert.True(t, peek(t, l, "late").Allowed)
			for i := range 100 {
				require.Zero(t, admit(t, l.For(strconv.Itoa(i))).Remaining)
			}
			assert.False(t, askAll(t, l.For("late"), l.For("0")).Allowed, "a refusal needs no key")

			advance(minute - ms)
			_, err = l.Allow(ctx, "late")
			isFull(t, err)
			advance(ms)
			assert.Equal(t, 100, atOnce(150, func(i int) bool { res, _ := l.Allow(ctx, fmt.Sprint("new", i)); return res.Allowed }))
		})
	}
}

func TestACallThatDoesNotFitInMemoryChangesNothing(t *testing.T) {
	pool, _ := memoryAt(noon, memory.WithMaxKeys(3))
	one, three := build(t, pool, "one", Policy{Window(9, hour)}), build(t, pool, "three", Policy{Window(9, hour), Sliding(9, hour), Bucket(1, hour, 9)})
	res := admit(t, one.For("alice"))
	_, err := AllowAll(ctx, one.For("alice"), three.For("alice"))
	isFull(t, err)
	isFull(t, three.Charge(ctx, "alice", 1))
	assert.Equal(t, []int{8}, left(t, one, "alice"))
	assert.Equal(t, []int{9, 9, 9}, left(t, three, "alice"))

	require.NoError(t, res.Refund(ctx))
	admit(t, three.For("alice"))
	require.NoError(t, three.Reset(ctx, "alice"))
	admit(t, three.For("bob"))
}

func TestMemoryCountsKeysAsRedisDoes(t *testing.T) {
	pool, _ := memoryAt(noon, memory.WithMaxKeys(3))
	l := build(t, pool, "test", Policy{
		Daily(9, time.UTC), Daily(5, london), Concurrent(9, hour), Sliding(9, hour), // three keys
		Blocklist(), Unlimited(), Window(1, hour).Shadow(), Between(1, noon.Add(-hour), noon).Shadow(), // none at a cost of 2
	})
	for range 2 {
		admit(t, l.For("alice").Cost(2))
	}
	_, err := l.Allow(ctx, "alice")
	isFull(t, err)

	pool, _ = memoryAt(noon, memory.WithMaxKeys(1))
	l = build(t, pool, "test", Policy{Daily(9, time.UTC), Daily(5, london), Concurrent(9, hour), Blocklist(), Between(1, noon.Add(-hour), noon)})
	assert.NoError(t, l.Charge(ctx, "alice", 1))
}

func TestMemoryFindsAnExpiredKeyAmongManyLiveOnes(t *testing.T) {
	const size = 5000
	pool, advance := memoryAt(noon, memory.WithMaxKeys(size))
	long, short := build(t, pool, "long", Policy{Cooldown(day)}), build(t, pool, "short", Policy{Bucket(1, second, 60)})
	for i := range size - 1 {
		admit(t, long.For(strconv.Itoa(i)))
	}
	for i := range 20 {
		subject := strconv.Itoa(i)
		admit(t, short.For(subject))
		res := admit(t, short.For(subject).Cost(59)) // moves the expiry later
		advance(second / 2)
		require.NoError(t, res.Refund(ctx)) // and earlier again
		_, err := long.Allow(ctx, "late")
		isFull(t, err)
		advance(second / 2)
	}
}

func TestAFullMemoryStoreGivesNoFreeGuesses(t *testing.T) {
	pool, _ := memoryAt(noon, memory.WithMaxKeys(2))
	c, filler := buildCodes(t, pool, CodesConfig{Sends: noSendLimit}), build(t, pool, "filler", plenty)
	code := issue(t, c, login)
	admit(t, filler.For("alice"))
	for _, typed := range []string{wrong(code), code.Digits()} {
		isFull(t, c.Verify(ctx, login, typed))
		isFull(t, c.Check(ctx, login, typed))
	}
	_, err := c.Issue(ctx, Target{To: "bob"})
	isFull(t, err)
	assert.ErrorIs(t, c.Verify(ctx, Target{To: "bob"}, "123456"), ErrNoCode)
	assert.True(t, issue(t, c, login).Resent)

	require.NoError(t, filler.Reset(ctx, "alice"))
	assert.Equal(t, 4, attemptsLeft(t, c.Verify(ctx, login, wrong(code))))
	assert.NoError(t, c.Verify(ctx, login, code.Digits()))
}

func TestMemoryFollowsTheClockOfABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := build(t, memory.NewPool(), "test", Policy{Daily(2, time.UTC), Cooldown(minute)})
		time.Sleep(day - 3*minute)
		for _, wait := range []time.Duration{0, minute, 2 * minute} {
			assert.Equal(t, wait, timed(func() { waitFor(t, l.For("alice")) }))
		}
	})
}

func TestMemoryStartsNoGoroutineAndHasNoConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // fails if a goroutine is left
		pool := memory.NewPool()
		admit(t, build(t, pool, "test", plenty).For("alice"))
		_, err := pool.GetContext(ctx)
		assert.Error(t, err)
	})
}

func TestMemoryRespectsACancelledContext(t *testing.T) {
	l := build(t, memory.NewPool(), "test", plenty)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err := l.Allow(cancelled, "alice")
	assert.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, used(t, l))
}

func TestNewReportsABadMemoryOption(t *testing.T) {
	for want, opt := range map[string]memory.Option{
		"WithMaxKeys": memory.WithMaxKeys(0), "not -1": memory.WithMaxKeys(-1), "WithClock": memory.WithClock(nil), "nil": nil,
	} {
		for _, pool := range []Pool{memory.NewPool(opt), Sharded(memory.NewPool(opt))} {
			_, err := New(pool, "test", plenty)
			assert.ErrorContains(t, err, want)
			_, err = NewCodes(pool, "test", CodesConfig{Secrets: [][]byte{oldSecret}})
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestAWrapperThatEmbedsAMemoryPoolSharesItsCounters(t *testing.T) {
	type wrapper struct{ *memory.Pool }
	pool, policy := memory.NewPool(), Policy{Window(5, hour)}
	for i, wrapped := range []Pool{pool, wrapper{pool}, &wrapper{pool}, Sharded(pool), Sharded(Sharded(wrapper{pool}))} {
		assert.Equal(t, 4-i, allow(t, build(t, wrapped, "test", policy), "alice").Remaining)
	}
	assert.Equal(t, 4, allow(t, build(t, memory.NewPool(), "test", policy), "alice").Remaining)
	_, err := AllowAll(ctx, build(t, pool, "a", policy).For("x"), build(t, memory.NewPool(), "b", policy).For("x"))
	assert.ErrorIs(t, err, ErrInvalid)
}

func TestAMemoryPoolThatIsHiddenOrNotMadeIsNeverAnOutage(t *testing.T) {
	for _, pool := range []Pool{struct{ Pool }{memory.NewPool()}, &tap{Pool: memory.NewPool()}, new(memory.Pool), (*memory.Pool)(nil)} {
		for _, opt := range []Option{WithFailOpen(), WithFallback(1)} {
			l, err := New(pool, "test", plenty, opt)
			for i := 0; l != nil && i < 3; i++ {
				var res Result
				res, err = l.Allow(ctx, "alice")
				assert.Zero(t, res, "%T", pool)
			}
			assert.Error(t, err, "%T", pool)
		}
	}
}

func TestConcurrentCallersFillMemoryExactly(t *testing.T) {
	pool, advance := memoryAt(noon, memory.WithMaxKeys(100))
	l := build(t, pool, "test", Policy{Window(1, hour), Sliding(1, hour)})
	for round := range 3 {
		assert.Equal(t, 50, atOnce(400, func(i int) bool {
			res, _ := l.Allow(ctx, strconv.Itoa(1000*round+i))
			return res.Allowed
		}))
		advance(hour)
	}
}
