package apitest

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

func TestResetsOfOtherSubjectsEndNoRefund(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		l := build(t, pool, "test", Policy{Window(10_000, hour)})
		res := admit(t, l.For("alice").Cost(8000))
		const callers, resetsEach = 64, 260
		assert.Equal(t, callers, atOnce(callers, func(caller int) bool {
			var err error
			for range resetsEach {
				subject := strconv.Itoa(caller)
				err = errors.Join(err, l.Charge(ctx, subject, 1), l.Reset(ctx, subject))
			}
			return assert.NoError(t, err)
		}))
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(10)))
		assert.Equal(t, []int{9990}, left(t, l, "alice"))
	})
}

// timeTellsApart has the kinds of counter that have no identity, and lasts beyond every step of the clock below.
var timeTellsApart = Policy{Window(1, day), Cooldown(day), Sliding(1, day), Monthly(1, time.UTC)}

func TestAnotherPoolsResetEndsOnlyEarlierRefundsWhateverTheClockDoes(t *testing.T) {
	steps := []time.Duration{0, ms, 999 * ms, 1999 * ms, 2 * second, minute}
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, advance func(time.Duration)) {
		l, desk := build(t, pool, "test", timeTellsApart), build(t, anotherProcess(pool), "test", timeTellsApart)
		for _, beforeReset := range append(steps, -minute) {
			for _, afterReset := range append(steps, -ms) {
				subject := fmt.Sprint(beforeReset, " and ", afterReset)
				earlier := admit(t, l.For(subject))
				advance(beforeReset)
				require.NoError(t, desk.Reset(ctx, subject))
				advance(afterReset)
				later := admit(t, l.For(subject))
				require.NoError(t, earlier.Refund(ctx))
				require.Equal(t, []int{0, 0, 0, 0}, left(t, l, subject), subject)
				require.NoError(t, later.Refund(ctx))
				require.Equal(t, []int{1, 1, 1, 1}, left(t, l, subject), subject)
			}
		}
	})
}

func TestAResetAndAChargeThatOvertakeARefundStand(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", Policy{Monthly(10, time.UTC)})
		res := admit(t, l.For("alice").Cost(10))
		pool.callDelay.Store(int64(100 * ms))
		go func() { assert.NoError(t, res.Refund(ctx)) }()
		synctest.Wait()
		require.NoError(t, l.Reset(ctx, "alice"))
		admit(t, l.For("alice").Cost(10))
		time.Sleep(second)
		assert.Equal(t, []int{0}, left(t, l, "alice"))
	})
}

func TestAChargeThatAResetOvertakesIsRefunded(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool := newLagging(server)
		l := build(t, pool, "test", Policy{Monthly(10, time.UTC)})
		admit(t, l.For("alice"))
		pool.callDelay.Store(int64(100 * ms))
		time.AfterFunc(ms, func() { assert.NoError(t, l.Reset(ctx, "alice")) })
		require.NoError(t, admit(t, l.For("alice").Cost(4)).Refund(ctx))
		assert.Equal(t, []int{10}, left(t, l, "alice"))
	})
}

func TestAResetThatRunsAfterItsTimeoutEndsTheRefundsOfWhatItClears(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, server Pool) {
		pool, policy := newLagging(server), Policy{Monthly(10, time.UTC)}
		l := build(t, server, "test", policy)
		pool.callDelay.Store(int64(2 * second))
		require.ErrorIs(t, build(t, pool, "test", policy, WithTimeout(second)).Reset(ctx, "alice"), ErrUnavailable)
		cleared := admit(t, l.For("alice").Cost(4))
		time.Sleep(2 * second)
		admit(t, l.For("alice").Cost(10))
		require.NoError(t, cleared.Refund(ctx))
		assert.Equal(t, []int{0}, left(t, l, "alice"))
	})
}

func TestAResetLeavesATombstoneOnlyWhereTimeCannotTell(t *testing.T) {
	const tag, today = "rl:{test:alice}:", "p1768435200000+86400000.reset"
	policy := Policy{Window(5, hour), Sliding(5, hour), Daily(5, time.UTC), Bucket(1, hour, 5), Backoff(hour, 0), Concurrent(5, hour)}
	for age, want := range map[time.Duration]map[string]time.Duration{
		1999 * ms:  {tag + today: 12*hour - 1999*ms, tag + "w3600000.reset": hour - 1999*ms, tag + "s3600000.reset": hour - 1999*ms},
		2 * second: {tag + today: 12*hour - 2*second},
	} {
		s := redistest.Start(t).Freeze(noon)
		l := build(t, s.Pool(), "test", policy)
		admit(t, l.For("alice"))
		s.Advance(age)
		require.NoError(t, errors.Join(l.Reset(ctx, "alice"), l.Reset(ctx, "a subject with no counter")))
		assert.Equal(t, want, ttls(t, s.Pool()))
	}
}

func TestAResetWorksWhenRedisIsOutOfMemory(t *testing.T) {
	server := redistest.Start(t)
	l := build(t, server.Pool(), "test", timeTellsApart)
	admit(t, l.For("alice"))
	server.Do("CONFIG", "SET", "maxmemory", 1)
	require.NoError(t, l.Reset(ctx, "alice"))
	assert.Equal(t, []int{1, 1, 1, 1}, left(t, l, "alice"))
}

func TestARefundFindsAWindowThatAMigrationHasMadeLonger(t *testing.T) {
	const key = "rl:{test:alice}:w3600000"
	for _, c := range []struct {
		ageAtCharge, longer time.Duration
		credited            bool
	}{{0, ms, true}, {0, second, true}, {0, second + ms, false}, {minute, 30 * second, true}} {
		s := redistest.Start(t).Freeze(noon)
		l := build(t, s.Pool(), "test", Policy{Window(5, hour)})
		admit(t, l.For("alice"))
		s.Advance(c.ageAtCharge)
		res := admit(t, l.For("alice"))
		record{key, hour - c.ageAtCharge + c.longer, "2", nil}.load(t, s.Pool())
		require.NoError(t, res.Refund(ctx))
		assert.Equal(t, c.credited, peek(t, l, "alice").Remaining == 4, "%+v", c)
	}
}

func TestAResetThatDidNotRunEndsNoRefund(t *testing.T) {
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
