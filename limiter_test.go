package limiter_test

// These tests are an introduction: "10 a day and 1 a minute" on a plain miniredis,
// as you would test your own program. The thorough ones are in internal/apitest.

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

const alice, bob = "+8613512345678", "+447400123456"

// A testRedis is a miniredis whose clock the test moves.
type testRedis struct {
	*miniredis.Miniredis
	now time.Time
}

// startRedis starts a server whose clock stands at noon, UTC.
func startRedis(t *testing.T) (*testRedis, *redis.Pool) {
	server := &testRedis{miniredis.RunT(t), time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)}
	server.SetTime(server.now)
	pool, err := limiter.NewPool("redis://" + server.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return server, pool
}

// advance moves both of miniredis's clocks: the time that it tells, and the TTLs.
func (r *testRedis) advance(d time.Duration) {
	r.now = r.now.Add(d)
	r.SetTime(r.now)
	r.FastForward(d)
}

func newSMSLimiter(t *testing.T, pool limiter.Pool) *limiter.Limiter {
	sms, err := limiter.New(pool, "sms", limiter.Policy{
		limiter.Daily(10, time.UTC),
		limiter.Cooldown(time.Minute),
	})
	require.NoError(t, err)
	return sms
}

func allow(t *testing.T, sms *limiter.Limiter, phone string) limiter.Result {
	res, err := sms.Allow(t.Context(), phone)
	require.NoError(t, err)
	return res
}

// leftToday reads the first rule of the policy, which is the daily one.
func leftToday(res limiter.Result) int { return res.Rules[0].Remaining }

func TestOneAMinute(t *testing.T) {
	server, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	assert.True(t, allow(t, sms, alice).Allowed)

	server.advance(20 * time.Second)
	res := allow(t, sms, alice)
	assert.False(t, res.Allowed)
	assert.Equal(t, "cooldown", res.Rule)
	assert.Equal(t, 40*time.Second, res.RetryAfter)
	assert.True(t, allow(t, sms, bob).Allowed, "each subject has its own counters")

	server.advance(res.RetryAfter - time.Millisecond)
	assert.False(t, allow(t, sms, alice).Allowed, "the wait is exact")
	server.advance(time.Millisecond)
	assert.True(t, allow(t, sms, alice).Allowed)
}

func TestTenADay(t *testing.T) {
	server, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	for range 10 {
		assert.True(t, allow(t, sms, alice).Allowed)
		server.advance(time.Hour)
	}

	res := allow(t, sms, alice)
	assert.False(t, res.Allowed)
	assert.Equal(t, "daily", res.Rule)
	assert.Equal(t, 2*time.Hour, res.RetryAfter, "it is 22:00, and the day ends at midnight")

	server.advance(res.RetryAfter)
	assert.Equal(t, 9, leftToday(allow(t, sms, alice)))
}

func TestARefusalCostsNoQuota(t *testing.T) {
	_, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	allow(t, sms, alice)
	for range 20 {
		res := allow(t, sms, alice)
		assert.False(t, res.Allowed)
		assert.Equal(t, 9, leftToday(res))
	}
}

func TestAMessageThatWasNotSentIsRefunded(t *testing.T) {
	_, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	unsent := allow(t, sms, alice)
	require.NoError(t, unsent.Refund(t.Context()))

	res := allow(t, sms, alice)
	assert.True(t, res.Allowed, "the cooldown is undone too")
	assert.Equal(t, 9, leftToday(res))
}

func TestALimitForTheIPAddressJoinsInOneDecision(t *testing.T) {
	_, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	byIP, err := limiter.New(pool, "ip", limiter.Policy{limiter.Window(1, time.Hour)})
	require.NoError(t, err)

	res, err := limiter.AllowAll(t.Context(), sms.For(alice), byIP.For("203.0.113.7"))
	require.NoError(t, err)
	assert.True(t, res.Allowed)

	res, err = limiter.AllowAll(t.Context(), sms.For(bob), byIP.For("203.0.113.7"))
	require.NoError(t, err)
	assert.False(t, res.Allowed)
	assert.Equal(t, "ip", res.Limiter)
	assert.Equal(t, 10, leftToday(res), "bob was not charged")
}

func TestALongMessageIsSettledAtItsRealCost(t *testing.T) {
	_, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	sent := allow(t, sms, alice)
	require.NoError(t, sent.Settle(t.Context(), sms.For(alice).Cost(3))) // the provider sent it in three parts

	res, err := sms.Peek(t.Context(), alice)
	require.NoError(t, err)
	assert.Equal(t, 7, leftToday(res))
}

func TestOfManyCallersAtOnceExactlyOneIsAdmitted(t *testing.T) {
	_, pool := startRedis(t)
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for range 20 {
		sms := newSMSLimiter(t, pool) // limiters of one name share their counters, as processes do
		callers.Go(func() {
			res, err := sms.Allow(t.Context(), alice)
			assert.NoError(t, err)
			if res.Allowed {
				admitted.Add(1)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, admitted.Load())
}

func TestNothingIsAdmittedWhileRedisIsDown(t *testing.T) {
	server, pool := startRedis(t)
	sms := newSMSLimiter(t, pool)
	server.Close()

	res, err := sms.Allow(t.Context(), alice)
	assert.ErrorIs(t, err, limiter.ErrUnavailable)
	assert.False(t, res.Allowed)
}
