package limiter_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

// crossSlot returns a pool that, like a sharding proxy, refuses a script whose
// keys have several hash tags.
func crossSlot(pool Pool) Pool {
	return &tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
		tags := map[string]bool{}
		for _, key := range args[2 : len(args)-1] {
			tag, _, _ := strings.Cut(fmt.Sprintf("%s", key), "}")
			tags[tag] = true
		}
		if len(tags) > 1 {
			return nil, redis.Error("CROSSSLOT Keys in request don't hash to the same slot")
		}
		return run()
	}}
}

// layouts are the ways in which subjects can be spread.
var layouts = map[string]func(Pool) Pool{"one server": direct, "marked as sharded": Sharded, "found to be sharded": crossSlot}

func TestOneRefusalDrainsNoOtherLimiter(t *testing.T) {
	for name, wrap := range layouts {
		t.Run(name, func(t *testing.T) {
			onBoth(t, noon, func(t *testing.T, s store) {
				pool := wrap(s.Pool())
				phone, ip := build(t, pool, "phone", Policy{Cooldown(minute)}), build(t, pool, "ip", Policy{Sliding(5, hour)})
				global := build(t, pool, "global", Policy{Daily(100, shanghai)})
				for call := range 50 {
					res, err := AllowAll(ctx, global.For("all"), phone.For("alice"), ip.For("203.0.113.7"))
					require.NoError(t, err)
					require.Equal(t, call == 0, res.Allowed)
					require.Equal(t, "phone", res.Limiter)
					require.Equal(t, []int{99, 0, 4}, []int{res.Rules[0].Remaining, res.Rules[1].Remaining, res.Rules[2].Remaining})
				}
				assert.Equal(t, 4, peek(t, ip, "203.0.113.7").Remaining)
				assert.Equal(t, 99, peek(t, global, "all").Remaining)
			})
		})
	}
}

func TestAllowAllIsOneRoundTripAndOneRefund(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	a, b := build(t, pool, "a", Policy{Window(10, hour)}), build(t, pool, "b", Policy{Bucket(9, hour, 9)})
	peek(t, a, "loads the script")
	pool.calls.Store(0)

	res, err := AllowAll(ctx, a.For("x").Cost(4), a.For("y"), b.For("x").Cost(2))
	require.NoError(t, err)
	assert.Equal(t, 6, res.Remaining, "one more call of cost 4 would fit")
	require.NoError(t, res.Refund(ctx))
	assert.EqualValues(t, 2, pool.calls.Load())
	assert.Empty(t, keys(t, pool.Pool.(*redis.Pool)))
}

func TestAllowAllRejectsWhatItCannotMakeAtomic(t *testing.T) {
	pool, policy := noRedis(t), Policy{Window(10, hour)}
	l := build(t, pool, "a", policy, WithNormalizer(func(s string) (string, error) { return strings.ToLower(s), nil }))
	for want, reqs := range map[string][]Request{
		"1 to 16 requests, not 0":  nil,
		"1 to 16 requests, not 17": slices.Repeat([]Request{l.For("x")}, 17),
		"made by New":              {l.For("x"), {}},
		"asked twice":              {l.For("x"), l.For("X")},
		"not on one pool":          {l.For("x"), build(t, noRedis(t), "b", policy).For("x")},
		"the cost":                 {l.For("x"), l.For("y").Cost(0)},
	} {
		res, err := AllowAll(ctx, reqs...)
		assert.ErrorIs(t, err, ErrInvalid)
		assert.ErrorContains(t, err, want)
		assert.Zero(t, res)
	}
}

func TestAcrossShardsAnErrorGivesBackWhatWasCharged(t *testing.T) {
	s := startEmbedded(t, noon)
	l := build(t, Sharded(s.Pool()), "test", Policy{Window(10, hour)})
	do(t, s.Pool(), "HSET", "rl:{test:broken}:w3600000", "a", "b")
	for _, last := range []Request{l.For("broken"), l.For("bob").Cost(11)} {
		_, err := AllowAll(ctx, l.For("alice"), last)
		assert.Error(t, err)
		assert.Equal(t, 10, peek(t, l, "alice").Remaining)
	}
}

func TestAllowAllTellsEveryObserverAndFailsOpenOnlyIfAllDo(t *testing.T) {
	var events []Event
	observe := WithObserver(func(_ context.Context, e Event) { events = append(events, e) })
	pool, policy := deadPool(), Policy{Cooldown(hour)}
	open, closed := build(t, pool, "open", policy, observe, WithFailOpen()), build(t, pool, "closed", policy, observe)

	res, err := AllowAll(ctx, open.For("x"), closed.For("y"))
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.False(t, res.Allowed)
	require.Len(t, events, 2)
	assert.Equal(t, []string{"open", "x", "closed", "y"}, []string{events[0].Limiter, events[0].Subject, events[1].Limiter, events[1].Subject})

	res, err = AllowAll(ctx, open.For("x"), open.For("y"))
	assert.NoError(t, err)
	assert.Equal(t, Result{Allowed: true, Degraded: true}, res)
	assert.ErrorIs(t, events[2].Err, ErrUnavailable)
}
