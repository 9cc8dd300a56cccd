package apitest

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

// Importers test on a miniredis of their own, where TIME and the TTLs are two
// clocks that move separately.

func startMiniredis(t *testing.T) (*miniredis.Miniredis, Pool) {
	mini := miniredis.RunT(t)
	mini.SetTime(noon)
	pool, err := NewPool("redis://" + mini.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return mini, pool
}

func TestFastForwardAloneLetsLimitsRecover(t *testing.T) {
	for _, limit := range []Limit{Window(1, hour), Cooldown(hour), Sliding(1, hour), Bucket(1, hour, 1), Daily(1, shanghai)} {
		mini, pool := startMiniredis(t)
		l := build(t, pool, "test", Policy{limit})
		allow(t, l, "alice")
		for range 2 {
			mini.FastForward(allow(t, l, "alice").RetryAfter - ms)
			assert.Equal(t, ms, allow(t, l, "alice").RetryAfter)
			mini.FastForward(ms)
			assert.True(t, allow(t, l, "alice").Allowed)
		}
	}
}

func TestSetTimeAloneShortensTheWaitForMidnight(t *testing.T) {
	mini, pool := startMiniredis(t)
	l := build(t, pool, "test", Policy{Daily(2, shanghai)})
	assert.Equal(t, 4*hour, allow(t, l, "alice").RefillAfter)
	mini.SetTime(noon.Add(3 * hour)) // the key's TTL is still 4 hours
	assert.Equal(t, hour, allow(t, l, "alice").RefillAfter)
	assert.Equal(t, hour, allow(t, l, "alice").RetryAfter)
}

func TestARefundFindsItsWindowWhileTTLsStandStill(t *testing.T) {
	mini, pool := startMiniredis(t)
	l := build(t, pool, "test", Policy{Window(5, hour)})
	allow(t, l, "alice")
	res := allow(t, l, "alice")
	mini.SetTime(noon.Add(200 * ms))
	require.NoError(t, res.Refund(ctx))
	assert.Equal(t, 4, peek(t, l, "alice").Remaining)
}

func TestARefundCreditsNoWindowThatFollowedAResetWhileOnlyTTLsMove(t *testing.T) {
	mini, pool := startMiniredis(t)
	l := build(t, pool, "test", Policy{Window(5, hour)})
	res := allow(t, l, "alice")
	mini.FastForward(minute)
	require.NoError(t, l.Reset(ctx, "alice"))
	allow(t, l, "alice")
	require.NoError(t, res.Refund(ctx))
	assert.Equal(t, 4, peek(t, l, "alice").Remaining)
}
