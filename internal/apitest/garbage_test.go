package apitest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// These tests check what the library keeps alive.

// collected asserts that the garbage collector frees an object.
func collected[T any](t *testing.T, object weak.Pointer[T]) {
	t.Helper()
	assert.Eventually(t, func() bool {
		runtime.GC()
		return object.Value() == nil
	}, 20*second, ms)
}

func TestASubjectDoesNotKeepTheRequestThatItIsASliceOf(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		l := build(t, pool, "test", Policy{Cooldown(hour), Sliding(1, hour), Concurrent(1, hour), Blocklist()}, WithRefusalCache(8))
		c := buildCodes(t, pool, CodesConfig{})
		request := strings.Repeat("a", 1<<20)
		subject, kept := request[:5], weak.Make(unsafe.StringData(request))
		require.NoError(t, l.Reset(ctx, subject))
		allow(t, l, subject)
		require.NoError(t, l.Block(ctx, subject, hour))
		issue(t, c, Target{To: subject, Session: subject})
		hurried, cancel := context.WithTimeout(ctx, minute)
		defer cancel()
		_, err := l.Wait(hurried, subject)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		for cost := range 2 { // the second replaces the first in the cache
			require.False(t, askAll(t, build(t, pool, "test", Policy{Cooldown(hour)}).For(subject).Cost(cost+1)).Allowed)
		}
		require.False(t, allow(t, l, subject).Allowed)

		collected(t, kept)
		runtime.KeepAlive(l)
		runtime.KeepAlive(c)
	})
}

func TestTheCacheKeepsNoRequestWhenItReplacesARefusal(t *testing.T) {
	l := build(t, memory.NewPool(), "test", Policy{Cooldown(hour)}, WithRefusalCache(8))
	allow(t, l, "aaaaa")
	allow(t, l, "aaaaa")
	request := strings.Repeat("a", 1<<20)
	kept := weak.Make(unsafe.StringData(request))
	require.False(t, askAll(t, l.For(request[:5]).Cost(2)).Allowed)
	collected(t, kept)
	runtime.KeepAlive(l)
}

func TestAResultDoesNotKeepItsBatchsReply(t *testing.T) {
	var reply weak.Pointer[any]
	pool := &tap{Pool: startEmbedded(t, noon).Pool(), around: func(_ []any, run func() (any, error)) (any, error) {
		cells, err := redis.Values(run())
		if err == nil {
			reply = weak.Make(&cells[0])
		}
		return cells, err
	}}
	l := build(t, pool, "test", Policy{Window(1, hour), Bucket(1, hour, 1)})
	res := allow(t, l, "alice")
	require.NotZero(t, reply)
	collected(t, reply)
	require.NoError(t, res.Refund(ctx))
	assert.True(t, allow(t, l, "alice").Allowed)
}

func TestNothingKeepsAPoolThatNobodyUses(t *testing.T) {
	server := startEmbedded(t, noon)
	for name, wrap := range map[string]func(*tap) Pool{
		"a pointer":      func(p *tap) Pool { return p },
		"sharded":        func(p *tap) Pool { return Sharded(p) },
		"a struct value": func(p *tap) Pool { return struct{ Pool }{p} },
		"a function":     func(p *tap) Pool { return poolFunc(p.GetContext) },
	} {
		t.Run(name, func(t *testing.T) {
			pool := &tap{Pool: server.Pool()}
			allow(t, build(t, wrap(pool), "test", plenty, WithFallback(1)), "alice")
			collected(t, weak.Make(pool))
		})
	}
	t.Run("memory", func(t *testing.T) {
		pool := memory.NewPool()
		allow(t, build(t, pool, "test", plenty), "alice")
		collected(t, weak.Make(pool))
	})
}

func TestAPoolStillHasOneStateAfterACollection(t *testing.T) {
	pool, policy := deadPool(), Policy{Cooldown(hour)}
	first := build(t, pool, "test", policy, WithFallback(1))
	admit(t, first.For("alice"))
	runtime.GC()
	runtime.GC()
	assert.False(t, allow(t, build(t, pool, "test", policy, WithFallback(1)), "alice").Allowed)
	runtime.KeepAlive(first)
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its items for one more cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// freesExpiredKeys fills a store with keys, lets them expire, and makes calls for one other subject.
func freesExpiredKeys(t *testing.T, l *Limiter, expire func(), other func()) {
	empty := liveHeap()
	for i := range 20_000 {
		admit(t, l.For(fmt.Sprintf("%0500d", i)))
	}
	grown := liveHeap() - empty
	require.Greater(t, grown, 20_000*500)
	expire()
	other()
	assert.Less(t, liveHeap()-empty, grown/4)
	runtime.KeepAlive(l)
}

func TestMemoryFreesExpiredKeysAsCallsCome(t *testing.T) {
	pool, advance := memoryAt(noon)
	l := build(t, pool, "test", Policy{Window(1e6, minute)})
	freesExpiredKeys(t, l, func() { advance(minute) }, func() {
		for range 20_000 {
			admit(t, l.For("alice"))
		}
	})
}

func TestTheFallbackIsFreedWhenRedisIsBack(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", Policy{Window(1e6, minute)}, WithFallback(1))
		f.set(network{refuses: true})
		freesExpiredKeys(t, l, func() { f.set(network{}); time.Sleep(minute) }, func() {
			for range 30 {
				time.Sleep(second)
				assert.False(t, allow(t, l, "alice").Degraded)
			}
		})
	})
}

func TestTheFallbackOutlastsALimiterThatIsMadeForEachCall(t *testing.T) {
	pool, admitted := deadPool(), 0
	for range 10 {
		if allow(t, build(t, pool, "test", Policy{Window(1, hour)}, WithFallback(1)), "alice").Allowed {
			admitted++
		}
		liveHeap()
	}
	assert.Equal(t, 1, admitted)
}

func TestADroppedPoolIsFreedOnceItsFallbackHasNoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drop := func(use func(*Limiter)) weak.Pointer[redis.Pool] {
			pool := deadPool()
			use(build(t, pool, "test", Policy{Window(1, minute), Cooldown(hour)}, WithFallback(1)))
			return weak.Make(pool)
		}
		expiring := drop(func(l *Limiter) { allow(t, l, "alice") })
		refunded := drop(func(l *Limiter) { require.NoError(t, allow(t, l, "alice").Refund(ctx)) })

		time.Sleep(hour - second)
		liveHeap()
		assert.NotNil(t, expiring.Value(), "its cooldown still counts")
		assert.Nil(t, refunded.Value())
		time.Sleep(3 * second)
		liveHeap()
		assert.Nil(t, expiring.Value())
	})
}
