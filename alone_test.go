package limiter_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

func running(function string) bool {
	stacks := make([]byte, 1<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}

// hangAfterOne makes one call, and has the server swallow the next after
// calling meanwhile. It reports whether that one was on its caller's goroutine.
func hangAfterOne(t *testing.T, open func(url string) *redis.Pool, meanwhile func(), next func(*Limiter)) (alone bool) {
	mini := miniredis.RunT(t)
	defer mini.Close()
	pool := open("redis://" + mini.Addr())
	defer pool.Close()
	l := build(t, pool, "test", Policy{Window(5, hour)}, WithFailOpen(), WithTimeout(second))
	allow(t, l, "alice")
	require.Eventually(t, func() bool { return !running("(*line[...]).run") }, minute, ms)

	var seen atomic.Bool
	mini.Server().SetPreHook(func(*server.Peer, string, ...string) bool {
		if running("carryAlone") {
			seen.Store(true)
		}
		meanwhile()
		return true
	})
	next(l)
	return seen.Load()
}

func poolWith(t *testing.T, change func(*redis.Pool), opts ...redis.DialOption) func(string) *redis.Pool {
	return func(url string) *redis.Pool {
		pool, err := NewPool(url, opts...)
		require.NoError(t, err)
		change(pool)
		return pool
	}
}

func TestALoneCallerCarriesItsOwnCallOnlyWhereItCanLeave(t *testing.T) {
	for name, c := range map[string]struct {
		open  func(string) *redis.Pool
		alone bool
	}{
		"NewPool":       {poolWith(t, func(*redis.Pool) {}), true},
		"a dial option": {poolWith(t, func(*redis.Pool) {}, redis.DialKeepAlive(minute)), false},
		"another health check": {poolWith(t, func(p *redis.Pool) {
			p.TestOnBorrow = func(redis.Conn, time.Time) error { return nil }
		}), false},
		"another dial": {poolWith(t, func(p *redis.Pool) {
			dial := p.DialContext
			p.DialContext = func(ctx context.Context) (redis.Conn, error) { return dial(context.WithoutCancel(ctx)) }
		}), false},
	} {
		leaving, leave := context.WithCancel(ctx)
		alone := hangAfterOne(t, c.open, leave, func(l *Limiter) {
			res, err := l.Allow(leaving, "alice")
			assert.ErrorIs(t, err, context.Canceled, name)
			assert.False(t, res.Allowed, name)
		})
		assert.Equal(t, c.alone, alone, name)
		leave()
	}
}

func TestALoneCallerKeepsTheTimeoutAndFindsTheOutage(t *testing.T) {
	assert.True(t, hangAfterOne(t, poolWith(t, func(*redis.Pool) {}), func() {}, func(l *Limiter) {
		assert.True(t, allow(t, l, "alice").Degraded)
		brief, cancel := context.WithTimeout(ctx, second/2)
		defer cancel()
		res, err := l.Allow(brief, "alice")
		require.NoError(t, err, "the next call does not wait for the timeout")
		assert.True(t, res.Degraded)
	}))
}

func TestALoneCallersCancellationCutsNobodyElsesConnection(t *testing.T) {
	pool := poolWith(t, func(*redis.Pool) {})(redistest.Start(t).URL())
	defer pool.Close()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 500 {
		l := build(t, pool, "test", Policy{Window(1e6, hour)}) // a new one, which no caller has left yet
		peek(t, l, "patient")
		runtime.Gosched()
		leaving, leave := context.WithTimeout(ctx, time.Duration(random.IntN(200))*time.Microsecond)
		if _, err := l.Allow(leaving, "hasty"); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		leave()
		require.Equal(t, int(1e6)-i-1, allow(t, l, "patient").Remaining)
	}
}

func TestHastyCallersDoNotEachCostAConnection(t *testing.T) {
	server := redistest.Start(t)
	pool := poolWith(t, func(*redis.Pool) {})(server.URL() + "/1")
	defer pool.Close()
	l := build(t, pool, "test", Policy{Window(1e6, hour)})
	for i := range 1000 {
		leaving, leave := context.WithTimeout(ctx, time.Duration(i%100)*time.Microsecond)
		_, _ = l.Allow(leaving, "hasty")
		leave()
		allow(t, l, "patient")
	}
	assert.Less(t, commandCount(t, server, "select"), 20, "dials")
}
