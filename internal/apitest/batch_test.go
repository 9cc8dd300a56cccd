package apitest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// queuedTogether runs the calls that prepare returns, so that they queue while no connection can be had.
// It calls meanwhile, and then lets them go. It runs in a synctest bubble, to know when all have queued.
func queuedTogether(t *testing.T, pool Pool, prepare func(Pool) []func(), meanwhile func()) (scriptCalls int64) {
	synctest.Test(t, func(*testing.T) {
		gate := make(chan struct{})
		counted := &tap{Pool: poolFunc(func(context.Context) (redis.Conn, error) {
			<-gate
			return pool.GetContext(ctx)
		})}
		var group sync.WaitGroup
		for _, call := range prepare(counted) {
			group.Go(call)
			synctest.Wait()
		}
		meanwhile()
		synctest.Wait()
		close(gate)
		group.Wait()
		time.Sleep(second) // on the bubble's clock
		scriptCalls = counted.calls.Load()
	})
	return scriptCalls
}

// inOneBatch is queuedTogether for the calls of one limiter.
func inOneBatch(t *testing.T, pool Pool, policy Policy, meanwhile func(), calls ...func(*Limiter)) (scriptCalls int64) {
	return queuedTogether(t, pool, func(pool Pool) (bound []func()) {
		l := build(t, pool, "test", policy)
		for _, call := range calls {
			bound = append(bound, func() { call(l) })
		}
		return bound
	}, meanwhile)
}

// unpooled dials afresh, since a pool's channels cannot cross into a bubble.
func unpooled(pool *redis.Pool) Pool {
	return poolFunc(func(ctx context.Context) (redis.Conn, error) {
		if pool.Dial != nil {
			return pool.Dial()
		}
		return pool.DialContext(ctx)
	})
}

func TestQueuedCallersShareOneScriptCall(t *testing.T) {
	pool, policy := redistest.Start(t).Pool(), Policy{Window(30, hour)}
	peek(t, build(t, pool, "test", policy), "loads the script")
	results := make([]Result, 50)
	var calls []func(*Limiter)
	for i := range results {
		calls = append(calls, func(l *Limiter) { results[i] = allow(t, l, "alice") })
	}
	assert.EqualValues(t, 1, inOneBatch(t, unpooled(pool), policy, func() {}, calls...))
	for i, res := range results {
		assert.Equal(t, i < 30, res.Allowed)
		assert.Equal(t, max(29-i, 0), res.Remaining)
	}
}

func TestACallerWhoLeavesTheQueueIsNotCharged(t *testing.T) {
	pool, policy := redistest.Start(t).Pool(), Policy{Window(5, hour)}
	var cancel func()
	inOneBatch(t, unpooled(pool), policy, func() { cancel() },
		func(l *Limiter) { assert.True(t, allow(t, l, "before").Allowed) },
		func(l *Limiter) {
			var impatient context.Context
			impatient, cancel = context.WithCancel(ctx)
			_, err := l.Allow(impatient, "impatient")
			assert.ErrorIs(t, err, context.Canceled)
		},
		func(l *Limiter) { assert.True(t, allow(t, l, "after").Allowed) },
	)
	assert.ElementsMatch(t, []string{"rl:{test:before}:w3600000", "rl:{test:after}:w3600000"}, keys(t, pool))
}

func TestABrokenKeyFailsItsOwnSubjectAlone(t *testing.T) {
	for suffix, limit := range map[string]Limit{"w3600000": Window(5, hour), "s3600000": Sliding(5, hour), "b3600000": Bucket(5, hour, 5)} {
		onBothLive(t, func(t *testing.T, pool *redis.Pool) {
			policy := Policy{Cooldown(hour), limit}
			var calls []func(*Limiter)
			for i, spoil := range [][]any{{"HSET", "a", "b"}, {"SET", "text"}, {"SET", "1.5"}, {"SET", "-3"}, {"SET", "0x10"}, {"SET", ""}, {"RPUSH", "text"}} {
				subject := fmt.Sprint("secret", i)
				key := "rl:{test:" + subject + "}:" + suffix
				do(t, pool, spoil[0].(string), append([]any{key}, spoil[1:]...)...)
				do(t, pool, "EXPIRE", key, 3600)
				calls = append(calls, func(l *Limiter) {
					res, err := l.Allow(ctx, subject)
					if assert.ErrorContains(t, err, "WRONGTYPE", spoil) {
						assert.NotContains(t, err.Error(), "secret")
					}
					assert.False(t, res.Allowed)
				}, func(l *Limiter) { assert.True(t, allow(t, l, fmt.Sprint("sound", i)).Allowed) })
			}
			inOneBatch(t, unpooled(pool), policy, func() {}, calls...)
			for _, key := range keys(t, pool) {
				assert.False(t, strings.Contains(key, "secret") && !strings.HasSuffix(key, suffix), "%s was charged", key)
			}

			l := build(t, pool, "test", policy, WithFailOpen())
			_, err := l.Allow(ctx, "secret0")
			assert.Error(t, err, "it is no outage")
			require.NoError(t, l.Reset(ctx, "secret0"))
			assert.True(t, allow(t, l, "secret0").Allowed)
		})
	}
}

func TestOutOfMemoryStillRefusesTheSpent(t *testing.T) {
	for _, limit := range []Limit{Window(1, hour), Sliding(1, hour), Bucket(1, hour, 1)} {
		server := redistest.Start(t)
		pool, policy := server.Pool(), Policy{limit, Cooldown(minute)}
		l := build(t, pool, "test", policy, WithFailOpen())
		allow(t, l, "spent")
		server.Do("CONFIG", "SET", "maxmemory", "1")

		fresh := func(l *Limiter) {
			res, err := l.Allow(ctx, "fresh")
			assert.ErrorIs(t, err, ErrUnavailable)
			assert.ErrorContains(t, err, "OOM")
			assert.False(t, res.Allowed)
		}
		inOneBatch(t, unpooled(pool), policy, func() {}, fresh, func(l *Limiter) { assert.False(t, allow(t, l, "spent").Allowed) }, fresh)
		fresh(l)
		assert.Len(t, keys(t, pool), 2)
	}
}

func TestTheLargestDecisionFits(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		var policy Policy
		for i := range 16 {
			policy = append(policy, Window(1, time.Duration(i+1)*hour))
		}
		l := build(t, s.Pool(), strings.Repeat("n", 64), policy)
		var reqs []Request
		for i := range 16 {
			reqs = append(reqs, l.For(strings.Repeat("}", 512-i)))
		}
		assert.Equal(t, 1, atOnce(4, func(int) bool {
			res, err := AllowAll(ctx, reqs...)
			return assert.NoError(t, err) && assert.Len(t, res.Rules, 256) && res.Allowed
		}))
	})
}
