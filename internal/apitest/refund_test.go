package apitest

import (
	"context"
	"errors"
	"strconv"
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

func TestAResetIsRememberedHoweverManyFollow(t *testing.T) {
	for _, resets := range []int{256, 900, 10_000, 20_000} {
		pool, _ := memoryAt(noon)
		l := build(t, pool, "test", Policy{Between(1, noon, noon.Add(day))})
		stale, sound := allow(t, l, "alice"), allow(t, l, "bob")
		require.NoError(t, l.Reset(ctx, "alice"))
		allow(t, l, "alice")
		for i := range resets {
			require.NoError(t, l.Reset(ctx, strconv.Itoa(i)))
		}
		require.NoError(t, stale.Refund(ctx))
		assert.False(t, peek(t, l, "alice").Allowed, resets)
		if resets < 1000 {
			require.NoError(t, sound.Refund(ctx))
			assert.True(t, peek(t, l, "bob").Allowed, resets)
		}
		require.NoError(t, allow(t, l, "carol").Refund(ctx))
		assert.True(t, peek(t, l, "carol").Allowed, "a charge that follows the resets is refunded")
	}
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

func TestASettlementIsOneRoundTrip(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Window(100, hour), Bucket(1, hour, 100)})
	res := admit(t, l.For("alice").Cost(10), l.For("bob").Cost(10))
	pool.calls.Store(0)
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(5), l.For("bob").Cost(15)))
	assert.EqualValues(t, 1, pool.calls.Load())
}

func TestSettlingAFailedOpenResultDoesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFailOpen())
		f.set(network{refuses: true})
		res := allow(t, l, "alice")
		require.True(t, res.Degraded)
		f.set(network{})
		time.Sleep(2 * second)
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(50)))
		assert.Zero(t, used(t, l))
	})
}

func TestARulesErrorInASettlementIsReturned(t *testing.T) {
	var cause error
	l := build(t, memory.NewPool(), "test", Policy{RuleFunc(func(context.Context, string, time.Time) (Limit, error) { return Window(9, hour), cause })})
	res := allow(t, l, "alice")
	cause = errors.New("no such plan")
	assert.ErrorIs(t, res.Settle(ctx, l.For("alice").Cost(5)), cause)
}

func TestASettlementClearsTheRefusalCache(t *testing.T) {
	pool, _ := memoryAt(noon)
	l := build(t, pool, "test", Policy{Window(10, hour)}, WithRefusalCache(8))
	res := admit(t, l.For("alice").Cost(10))
	require.False(t, allow(t, l, "alice").Allowed)
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(5)))
	assert.True(t, allow(t, l, "alice").Allowed)
}

func TestEitherOfTwoLimitersOnOneCounterSettlesItOnce(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		wide, narrow := build(t, pool, "test", Policy{Window(100, hour)}), build(t, pool, "test", Policy{Window(50, hour)})
		for i, settling := range [][]*Limiter{{wide}, {narrow}, {wide, narrow}} {
			subject := strconv.Itoa(i)
			admit(t, wide.For(subject).Cost(20))
			res := admit(t, wide.For(subject).Cost(10), narrow.For(subject).Cost(10))
			var actual []Request
			for _, l := range settling {
				actual = append(actual, l.For(subject).Cost(4))
			}
			require.NoError(t, res.Settle(ctx, actual...))
			assert.Equal(t, []int{76}, left(t, wide, subject))
		}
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
