package apitest

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func TestABadLimitIsNamedByNewOrByTheCall(t *testing.T) {
	for want, limit := range map[string]Limit{
		"is a unit such as time.Second missing":        Window(3, 60),
		"window: n must be from 1":                     Window(0, minute),
		"not 1000000000001":                            Window(1e12+1, minute),
		"per must be from 1ms to 400 days":             Window(1, math.MaxInt64),
		"cooldown: d must be":                          Cooldown(-second),
		"daily: the time zone is nil":                  Daily(1, nil),
		"vip: the time zone is nil":                    Monthly(1, nil).Named("vip"),
		"n must be from 1 to 10000,":                   Sliding(10_001, minute),
		"burst must be from 1":                         Bucket(1, second, 0),
		"one millisecond's refill, 1000":               Bucket(1e6, second, 999),
		"within 100 years":                             Bucket(1, day, 36_501),
		"at least 1ms after start":                     Between(1, noon, noon),
		"1970 to 2199":                                 Between(1, time.Time{}, noon),
		"a rule's name":                                Cooldown(second).Named("a b"),
		"concurrent: lease must be":                    Concurrent(1, 0),
		"concurrent: n must be from 1 to 10000, not 0": Concurrent(0, minute),
		"not 10001":                                    Concurrent(10_001, minute),
		"backoff: forget must be":                      Backoff(0, second),
		"1 to 16 waits, not 0":                         Backoff(hour),
		"1 to 16 waits, not 17":                        Backoff(hour, make([]time.Duration, 17)...),
		"not -1s":                                      Backoff(hour, 0, -second),
		"not 30ns; is a unit":                          Backoff(hour, 30),
		"400 days, not 9624h":                          Backoff(hour, 401*day),
		"zero Limit":                                   {},
	} {
		_, err := New(noRedis(t), "test", Policy{Unlimited(), limit})
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "rule 2")

		res, err := build(t, noRedis(t), "test", Policy{hidden(limit)}, WithFailOpen()).Allow(ctx, "alice")
		assert.ErrorContains(t, err, want)
		assert.Zero(t, res)
	}
}

func TestBadInputNeverReachesRedis(t *testing.T) {
	l := build(t, noRedis(t), "test", Policy{Window(20, minute)}, WithFailOpen())
	for _, c := range []struct {
		subject string
		cost    int
		want    error
	}{
		{"", 1, ErrInvalid}, {strings.Repeat("secret", 86), 1, ErrInvalid},
		{"secret", 0, ErrInvalid}, {"secret", math.MinInt, ErrInvalid}, {"secret", 1e12 + 1, ErrInvalid},
		{"secret", 200, ErrNever},
	} {
		for _, call := range []func(context.Context, string, int) (Result, error){l.AllowN, l.WaitN} {
			res, err := call(ctx, c.subject, c.cost)
			require.ErrorIs(t, err, c.want)
			assert.NotContains(t, err.Error(), "secret")
			assert.Zero(t, res)
		}
	}
	assert.ErrorIs(t, l.Charge(ctx, "alice", -1), ErrInvalid)
	assert.NoError(t, l.Charge(ctx, "alice", 0))
	assert.ErrorIs(t, l.Reset(ctx, ""), ErrInvalid)
}

func TestABadBlockNeverReachesRedis(t *testing.T) {
	l := build(t, noRedis(t), "test", Policy{Blocklist()})
	for _, d := range []time.Duration{-second, math.MinInt64, 400*day + ms, math.MaxInt64} {
		err := l.Block(ctx, "alice", d)
		assert.ErrorIs(t, err, ErrInvalid)
		assert.ErrorContains(t, err, d.String())
	}
	assert.ErrorIs(t, l.Block(ctx, "", second), ErrInvalid)
	assert.ErrorIs(t, l.Unblock(ctx, ""), ErrInvalid)

	plain := build(t, noRedis(t), "test", Policy{Daily(5, london)})
	assert.ErrorContains(t, plain.Block(ctx, "alice", second), "Blocklist")
	assert.ErrorContains(t, plain.Unblock(ctx, "alice"), "Blocklist")
}

func TestBackoffCopiesItsWaitsAndTakesSixteen(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		waits := append(make([]time.Duration, 15), 400*day)
		l := build(t, pool, "test", Policy{Backoff(400*day, waits...), Window(99, hour)})
		clear(waits)
		assert.Equal(t, 16, atOnce(20, func(int) bool { return allow(t, l, "alice").Allowed }))
		assert.Equal(t, 400*day, allow(t, l, "alice").RetryAfter)
	})
}

func TestZeroValuesDoNotPanic(t *testing.T) {
	for _, l := range []*Limiter{nil, {}} {
		_, err := l.Wait(ctx, "alice")
		assert.ErrorIs(t, err, ErrInvalid)
		assert.ErrorIs(t, l.Block(ctx, "alice", second), ErrInvalid)
		assert.ErrorIs(t, l.Unblock(ctx, "alice"), ErrInvalid)
	}
	var noContext context.Context
	_, err := build(t, noRedis(t), "test", Policy{Cooldown(second)}).Allow(noContext, "alice")
	assert.ErrorContains(t, err, "context is nil")
	for _, c := range []*Codes{nil, {}, (*Codes)(nil).Device("token"), new(Codes).Device("token")} {
		_, issueErr := c.Issue(ctx, login)
		_, peekErr := c.Peek(ctx, login)
		_, rememberErr := c.Remember("alice")
		for _, err := range []error{issueErr, peekErr, rememberErr, c.Verify(ctx, login, "1"), c.Check(ctx, login, "1"), c.Unlock(ctx, "alice")} {
			assert.ErrorContains(t, err, "NewCodes")
		}
	}
	assert.NoError(t, Result{}.Settle(ctx))
	assert.NoError(t, Result{}.Refund(ctx))
	assert.NoError(t, Code{}.Refund(ctx))
	assert.Empty(t, Code{}.Digits())
}

func TestANilContextIsAnErrorAndChangesNothing(t *testing.T) {
	var none context.Context
	pool := memory.NewPool()
	l, c := build(t, pool, "test", Policy{Concurrent(1, hour), Blocklist()}), buildCodes(t, pool, CodesConfig{})
	res := allow(t, l, "alice")
	_, waitErr := WaitAll(none, l.For("bob"))
	_, peekErr := PeekAll(none, l.For("bob"))
	_, codeErr := c.Peek(none, login)
	for _, err := range []error{
		waitErr, peekErr, codeErr, c.Check(none, login, "123456"), l.Block(none, "bob", hour), l.Unblock(none, "bob"), res.Refund(none), res.Settle(none, l.For("alice")),
	} {
		assert.ErrorContains(t, err, "context is nil")
	}
	res.Hold(none)()
	require.NoError(t, res.Refund(ctx))
	admit(t, l.For("alice"), l.For("bob"))
}

func TestARulesErrorIsNeverAnOutage(t *testing.T) {
	_, outage := build(t, deadPool(), "plans", Policy{Cooldown(second)}).Allow(ctx, "alice")
	require.ErrorIs(t, outage, ErrUnavailable)

	for _, cause := range []error{errors.New("no such plan"), outage} {
		rule := RuleFunc(func(context.Context, string, time.Time) (Limit, error) { return Unlimited(), cause })
		res, err := build(t, noRedis(t), "test", Policy{rule}, WithFailOpen()).Allow(ctx, "alice")
		assert.ErrorIs(t, err, cause)
		assert.Zero(t, res)
	}
}
