package apitest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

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
	require.NoError(t, Flush(ctx, pool))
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
		for _, call := range []func(context.Context, ...Request) (Result, error){AllowAll, PeekAll, WaitAll} {
			res, err := call(ctx, reqs...)
			assert.ErrorIs(t, err, ErrInvalid)
			assert.ErrorContains(t, err, want)
			assert.Zero(t, res)
		}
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

func forEach(l *Limiter, subjects ...string) (reqs []Request) {
	for _, subject := range subjects {
		reqs = append(reqs, l.For(subject))
	}
	return reqs
}

func TestAllowAllAcrossShardsTakesOneTimeout(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1, hour)}
		near, far := build(t, pool, "test", policy), build(t, Sharded(distant(pool, 80*ms)), "test", policy, WithTimeout(400*ms))
		admit(t, near.For("spent"))
		for want, subjects := range map[error][]string{nil: {"a", "b", "c", "spent"}, ErrUnavailable: {"a", "b", "c", "d", "e", "f", "g"}} {
			assert.LessOrEqual(t, timed(func() {
				res, err := AllowAll(ctx, forEach(far, subjects...)...)
				assert.ErrorIs(t, err, want)
				assert.False(t, res.Allowed)
			}), 400*ms)
			time.Sleep(2 * second)
			res, err := PeekAll(ctx, forEach(near, "a", "b", "c")...)
			require.NoError(t, err)
			assert.True(t, res.Allowed, "the refunds finish afterwards")
		}
	})
}

func TestAfterASilentShardTheOthersGetAQuarterOfATimeout(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		policy := Policy{Window(1, hour)}
		proxy := Sharded(&tap{Pool: distant(pool, 20*ms), around: func(args []any, run func() (any, error)) (any, error) {
			if touches(args, "lost") {
				time.Sleep(390 * ms)
				return nil, redis.Error("ERR Connection timed out")
			}
			return run()
		}})
		l := build(t, proxy, "test", policy, WithTimeout(400*ms), WithFailOpen())
		for _, admitted := range []bool{true, false} {
			assert.LessOrEqual(t, timed(func() { assert.Equal(t, admitted, askAll(t, forEach(l, "lost", "alice")...).Allowed) }), 500*ms)
			time.Sleep(2 * second)
		}
		assert.LessOrEqual(t, timed(func() { _, _ = AllowAll(ctx, forEach(l, strings.Fields("lost a b c d e f g h")...)...) }), 500*ms)
	})
}

func TestARefusalStandsWhenALaterShardIsDown(t *testing.T) {
	l := build(t, withoutShard(startEmbedded(t, noon).Pool(), "lost"), "test", Policy{Cooldown(hour)})
	admit(t, l.For("alice"))
	assert.Equal(t, hour, askAll(t, forEach(l, "alice", "lost")...).RetryAfter)
	_, err := AllowAll(ctx, forEach(l, "bob", "lost")...)
	assert.ErrorIs(t, err, ErrUnavailable)
	admit(t, l.For("bob"))
}

func TestARefundReachesTheShardsThatAnswer(t *testing.T) {
	var down atomic.Bool
	l := build(t, Sharded(&tap{Pool: startEmbedded(t, noon).Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		if down.Load() && touches(args, "lost") {
			return nil, redis.Error("ERR Connection refused")
		}
		return run()
	}}), "test", Policy{Cooldown(hour)})
	res := admit(t, forEach(l, "alice", "lost", "bob")...)
	down.Store(true)
	assert.ErrorIs(t, res.Refund(ctx), ErrUnavailable)
	admit(t, forEach(l, "alice", "bob")...)
}

func TestARefundWorksWhenRedisHasTurnedOutToBeShardedSince(t *testing.T) {
	s := startEmbedded(t, noon)
	pool := &tap{Pool: s.Pool()}
	l := build(t, pool, "test", Policy{Window(5, hour), Concurrent(5, hour)})
	reqs := forEach(l, "alice", "bob")
	refunded, settled := admit(t, reqs...), admit(t, reqs...)
	pool.around = crossSlot(nil).(*tap).around
	require.NoError(t, refunded.Refund(ctx))
	require.NoError(t, settled.Settle(ctx, reqs[0].Cost(0), reqs[1].Cost(3)))
	settled.Hold(ctx)()
	assert.Equal(t, []int{5, 5}, left(t, l, "alice"))
	assert.Equal(t, []int{2, 5}, left(t, l, "bob"))
}

func TestLimitersAndCodesOnOnePoolShareOneQueue(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		far := distant(pool, 10*ms)
		assert.Equal(t, 200, atOnce(200, func(i int) bool {
			if i%10 == 0 {
				return issue(t, buildCodes(t, far, CodesConfig{}), Target{To: strconv.Itoa(i)}).Digits() != ""
			}
			return allow(t, build(t, far, fmt.Sprint("test", i), plenty), "alice").Allowed
		}))
		assert.Less(t, far.calls.Load(), int64(50))
	})
}

func TestLimitersOnOnePoolKeepTheirOwnTimeouts(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		far := distant(pool, 300*ms)
		limiters := []*Limiter{build(t, far, "hasty", plenty, WithTimeout(100*ms)), build(t, far, "patient", plenty)}
		ended := inTurn(2, func(i int) {
			_, err := limiters[i].Allow(ctx, "alice")
			assert.ErrorIs(t, err, []error{ErrUnavailable, nil}[i])
		})
		assert.LessOrEqual(t, ended[0], 100*ms)
		time.Sleep(2 * second)
		assert.LessOrEqual(t, timed(func() {
			_, err := AllowAll(ctx, limiters[1].For("alice"), limiters[0].For("alice"))
			assert.ErrorIs(t, err, ErrUnavailable)
		}), 100*ms)
	})
}

func TestAPoolThatCannotBeAMapKeyWorks(t *testing.T) {
	type unhashable struct {
		Pool
		tags any
	}
	s := startEmbedded(t, noon)
	for _, pool := range []Pool{poolFunc(s.Pool().GetContext), unhashable{s.Pool(), []string{"eu"}}, Sharded(poolFunc(s.Pool().GetContext))} {
		l := build(t, pool, "test", plenty)
		admit(t, forEach(l, "alice", "bob")...)
		c := buildCodes(t, pool, CodesConfig{Sends: noSendLimit})
		assert.NoError(t, c.Verify(ctx, login, issue(t, c, login).Digits()))
	}
}

func TestARollbackLeavesALateTransactionAloneSoThatItsSlotIsFreed(t *testing.T) {
	asTimePassesOnRedis(t, func(t *testing.T, pool Pool) {
		var late atomic.Bool
		proxy := Sharded(&tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
			if touches(args, "late") && late.Swap(false) {
				defer time.Sleep(1500 * ms)
			}
			return run()
		}})
		policy := Policy{Concurrent(1, hour), Window(10, hour), hidden(Window(5, hour))}
		for i, survive := range []Option{WithFailOpen(), WithFallback(1)} {
			jobs := build(t, proxy, fmt.Sprint("jobs", i), policy, WithTimeout(second), survive)
			spent := build(t, proxy, fmt.Sprint("spent", i), Policy{Cooldown(hour)}, survive)
			admit(t, spent.For("alice"))
			late.Store(true)
			require.False(t, askAll(t, jobs.For("late"), spent.For("alice")).Allowed)
			time.Sleep(5 * second)
			assert.Equal(t, 1, peek(t, jobs, "late").Rules[0].Remaining, "the slot is free")
		}
	})
}

func TestARulesPanicOnAnotherShardReachesTheCaller(t *testing.T) {
	var askedLeft atomic.Int64
	rule := ruleOf(func(string, time.Time) Limit {
		if askedLeft.Add(-1) < 0 {
			panic("a bug in the rule")
		}
		return Daily(1, london)
	})
	panicsAfter := func(asks int64, call func()) {
		t.Helper()
		askedLeft.Store(asks)
		assert.PanicsWithValue(t, "a bug in the rule", call)
	}

	inOutage := build(t, Sharded(deadPool()), "test", Policy{rule}, WithFallback(1))
	panicsAfter(2, func() { _, _ = PeekAll(ctx, forEach(inOutage, "alice", "bob")...) })

	// Redis has another date, so each shard asks again.
	l := build(t, Sharded(startEmbedded(t, noon).Pool()), "test", Policy{rule})
	reqs := forEach(l, "alice", "bob")
	askedLeft.Store(100)
	res := admit(t, reqs...)
	panicsAfter(2, func() { _, _ = PeekAll(ctx, reqs...) })
	panicsAfter(3, func() { _, _ = AllowAll(ctx, reqs...) }) // alice refuses, and bob is peeked at
	panicsAfter(2, func() { _ = res.Settle(ctx, reqs[0].Cost(2), reqs[1].Cost(2)) })
}

func TestARulesPanicRollsBackTheEarlierShards(t *testing.T) {
	pool := withoutShard(startEmbedded(t, noon).Pool(), "lost")
	asked := 0
	sound := build(t, pool, "sound", Policy{Window(5, hour), Concurrent(1, hour)}, WithFallback(1))
	faulty := build(t, pool, "faulty", Policy{ruleOf(func(string, time.Time) Limit {
		asked++
		if asked > 1 {
			panic("a bug in the rule")
		}
		return Window(5, hour)
	})}, WithFallback(1))
	assert.Panics(t, func() { _, _ = AllowAll(ctx, sound.For("alice"), faulty.For("lost")) })
	assert.Equal(t, []int{5, 1}, left(t, sound, "alice"))
}

func TestAcrossShardsTheRulesStayInTheOrderOfTheRequests(t *testing.T) {
	pool := Sharded(startEmbedded(t, noon).Pool())
	first, sameShard := build(t, pool, "a", Policy{Window(1, hour)}), build(t, pool, "a", Policy{Window(3, day)})
	var limits []int
	for _, status := range admit(t, first.For("x"), build(t, pool, "b", Policy{Window(2, hour)}).For("x"), sameShard.For("x")).Rules {
		limits = append(limits, status.Limit)
	}
	assert.Equal(t, []int{1, 2, 3}, limits)
}

func TestARefusalByAShardThatAnsweredIsNotDegradedByOneThatFailedOpen(t *testing.T) {
	l := build(t, withoutShard(startEmbedded(t, noon).Pool(), "lost"), "test", Policy{Cooldown(hour)}, WithFailOpen())
	admit(t, l.For("alice"))
	res := askAll(t, forEach(l, "lost", "alice")...)
	assert.False(t, res.Degraded)
	assert.Equal(t, hour, res.RetryAfter)
}
