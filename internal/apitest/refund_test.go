package apitest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// resetOthers resets so many counters that are in use.
func resetOthers(t *testing.T, pool Pool, counters int) {
	l := build(t, pool, "others", plenty)
	for i := range counters {
		require.NoError(t, l.Charge(ctx, strconv.Itoa(i), 1))
		require.NoError(t, l.Reset(ctx, strconv.Itoa(i)))
	}
}

func TestAResetIsRememberedHoweverManyFollow(t *testing.T) {
	for resets, want := range map[int]error{256: nil, 8191: nil, 10_000: nil, 20_000: ErrNever} {
		pool, _ := memoryAt(noon)
		l := build(t, pool, "test", Policy{Between(1, noon, noon.Add(day))})
		stale, sound := allow(t, l, "alice"), allow(t, l, "bob")
		require.NoError(t, l.Reset(ctx, "alice"))
		allow(t, l, "alice")
		resetOthers(t, pool, resets)

		require.ErrorIs(t, stale.Refund(ctx), want)
		assert.False(t, peek(t, l, "alice").Allowed, resets)
		require.ErrorIs(t, sound.Refund(ctx), want)
		assert.Equal(t, want == nil, peek(t, l, "bob").Allowed, resets)
		require.NoError(t, allow(t, l, "carol").Refund(ctx))
		assert.True(t, peek(t, l, "carol").Allowed, "a charge that follows the resets is refunded")
	}
}

func TestAfterForgottenResetsTheRestIsDoneAndTheErrorSaysSo(t *testing.T) {
	pool, _ := memoryAt(noon)
	l := build(t, pool, "test", Policy{Window(100, hour), Concurrent(5, hour)})
	settled, refunded := admit(t, l.For("alice").Cost(10), l.For("bob").Cost(10)), admit(t, l.For("carol").Cost(10))
	dearer := admit(t, l.For("dave").Cost(10))
	code := issue(t, buildCodes(t, pool, CodesConfig{}), login)
	resetOthers(t, pool, 20_000)

	for range 2 {
		err := settled.Settle(ctx, l.For("alice").Cost(1), l.For("bob").Cost(30))
		assert.ErrorIs(t, err, ErrNever)
		assert.NotErrorIs(t, err, ErrUnavailable)
		assert.ErrorIs(t, refunded.Refund(ctx), ErrNever)
		assert.ErrorIs(t, code.Refund(ctx), ErrNever)
		assert.NoError(t, dearer.Settle(ctx, l.For("dave").Cost(11)), "it has no credit")
	}
	for subject, want := range map[string][]int{"alice": {90, 4}, "bob": {70, 4}, "carol": {90, 5}, "dave": {89, 4}} {
		assert.Equal(t, want, left(t, l, subject), subject)
	}
}

func TestAResetThatClearsNothingIsNotRemembered(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		l, codes := build(t, pool, "test", Policy{Window(10_000, hour)}), buildCodes(t, pool, CodesConfig{})
		res := admit(t, l.For("alice").Cost(8000))
		for first := 0; first < 2500; first += 50 {
			assert.Equal(t, 50, atOnce(50, func(i int) bool { return codes.Unlock(ctx, strconv.Itoa(first+i)) == nil }))
		}
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(10)))
		assert.Equal(t, []int{9990}, left(t, l, "alice"))
	})
}

func TestAResetThatDidNotRunIsNotRemembered(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		res := allow(t, l, "alice")
		meetOutage(t, f, l, network{refuses: true})
		require.ErrorIs(t, l.Reset(ctx, "alice"), ErrUnavailable)
		endOutage(f)
		require.NoError(t, res.Refund(ctx))
		assert.Zero(t, used(t, l))
	})
}

func TestARefundCreditsNothingThatAnotherProcessHasReset(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1, hour), Cooldown(hour), Sliding(1, hour), Bucket(1, hour, 1), Concurrent(1, hour), Backoff(hour, hour)}
		l, elsewhere := build(t, pool, "test", policy), build(t, &tap{Pool: pool}, "test", policy)
		first := allow(t, l, "alice")
		time.Sleep(2 * second)
		require.NoError(t, elsewhere.Reset(ctx, "alice"))
		admit(t, elsewhere.For("alice"))
		before := peek(t, l, "alice").Rules
		require.NoError(t, first.Refund(ctx))
		assert.Equal(t, before, peek(t, l, "alice").Rules)
	})
}

func TestARefundCreditsNoWindowThatAnotherLimiterHasResetOnMiniredis(t *testing.T) {
	s := startEmbedded(t, noon)
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(2 * minute)
		pool, policy := unpooled(s.Pool()), Policy{Window(1, hour)}
		l, desk := build(t, &tap{Pool: pool}, "test", policy), build(t, &tap{Pool: pool}, "test", policy)
		first := allow(t, l, "alice")
		s.Advance(2 * second)
		require.NoError(t, desk.Reset(ctx, "alice"))
		admit(t, desk.For("alice"))
		require.NoError(t, first.Refund(ctx))
		assert.False(t, peek(t, l, "alice").Allowed)
	})
}

func TestAResetWhoseReplyWasLostStillEndsRefunds(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Between(1, noon, noon.Add(day))})
		first := allow(t, l, "alice")
		f.set(network{loses: true})
		require.ErrorIs(t, l.Reset(ctx, "alice"), ErrUnavailable)
		f.set(network{})
		time.Sleep(2 * second)
		admit(t, l.For("alice"))
		require.NoError(t, first.Refund(ctx))
		assert.False(t, peek(t, l, "alice").Allowed)
	})
}

func TestAResetThatOvertakesAChargeEndsItsRefund(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var overtake atomic.Bool
		tapped := &tap{Pool: pool}
		l := build(t, tapped, "test", Policy{Daily(1, time.UTC)})
		tapped.around = func(_ []any, run func() (any, error)) (any, error) {
			reply, err := run()
			if overtake.Swap(false) {
				assert.NoError(t, l.Reset(ctx, "alice"))
			}
			return reply, err
		}
		peek(t, l, "alice")
		overtake.Store(true)
		first := admit(t, l.For("alice"))
		admit(t, l.For("alice"))
		require.NoError(t, first.Refund(ctx))
		assert.False(t, peek(t, l, "alice").Allowed)
	})
}

func TestAResetInFlightEndsTheRefundsOfWhatItClears(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var resetting atomic.Bool
		var early, late Result
		tapped := &tap{Pool: pool}
		l := build(t, tapped, "test", Policy{Daily(5, time.UTC)})
		tapped.around = func(_ []any, run func() (any, error)) (any, error) {
			if !resetting.Swap(false) {
				return run()
			}
			late, _ = l.Allow(ctx, "alice") // overtakes the reset
			reply, err := run()
			assert.NoError(t, errors.Join(l.Charge(ctx, "alice", 3), early.Refund(ctx))) // and these overtake its reply
			return reply, err
		}
		early = admit(t, l.For("alice"))
		resetting.Store(true)
		require.NoError(t, l.Reset(ctx, "alice"))
		require.True(t, late.Allowed)
		require.NoError(t, late.Refund(ctx))
		assert.Equal(t, []int{2}, left(t, l, "alice"))
	})
}

func TestTheRefundOfACodeIsObservedOnceByEachLimiter(t *testing.T) {
	var heard []string
	observe := WithObserver(func(_ context.Context, e Event) { heard = append(heard, e.Limiter+" "+e.Op+" "+e.Subject) })
	pool := memory.NewPool()
	code := issue(t, buildCodes(t, pool, CodesConfig{}, observe), login, build(t, pool, "ip", plenty, observe).For("home"))
	require.NoError(t, errors.Join(code.Refund(ctx), code.Refund(ctx)))
	assert.Equal(t, []string{"ip issue home", "codes issue alice", "ip refund home", "codes refund alice"}, heard)
}

func TestARefundWaitsForAResetThatMayYetFail(t *testing.T) {
	for _, dialTime := range []time.Duration{100 * ms, 400 * ms} { // the second outlasts the refund's patience
		inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
			dial := pool.Dial
			pool.MaxIdle = 0
			pool.Dial = func() (redis.Conn, error) {
				if f.network().refuses {
					time.Sleep(dialTime)
				}
				return dial()
			}
			l, desk := build(t, pool, "test", plenty, WithTimeout(second)), build(t, pool, "test", plenty)
			res := allow(t, l, "alice")
			f.set(network{refuses: true})
			var resetting sync.WaitGroup
			resetting.Go(func() { assert.ErrorIs(t, desk.Reset(ctx, "alice"), ErrUnavailable) })
			synctest.Wait()
			assert.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
			resetting.Wait()
			endOutage(f)
			require.NoError(t, res.Refund(ctx))
			assert.Zero(t, used(t, l))
		})
	}
}

func TestARefundThatWaitedForAResetCreditsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		res := allow(t, l, "alice")
		f.set(network{delay: 30 * ms})
		f.ran.Store(0)
		go func() { assert.NoError(t, l.Reset(ctx, "alice")) }()
		synctest.Wait()
		assert.Equal(t, 30*ms, timed(func() { assert.NoError(t, res.Refund(ctx)) }))
		assert.EqualValues(t, 1, f.ran.Load())
	})
}

func TestUnblockingUsesUpNoMemoryOfResets(t *testing.T) {
	pool, _ := memoryAt(noon)
	l := build(t, pool, "test", Policy{Window(1, hour), Blocklist()})
	res := allow(t, l, "alice")
	for i := range 20_000 {
		require.NoError(t, errors.Join(l.Block(ctx, strconv.Itoa(i), hour), l.Unblock(ctx, strconv.Itoa(i))))
	}
	assert.NoError(t, res.Refund(ctx))
}
