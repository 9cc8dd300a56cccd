package apitest

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

// An opener returns a new pool on an empty store, whose clock stands at start.
// The pool that it returned before must not be used again.
type opener func(start time.Time) (pool Pool, advance func(time.Duration))

func onMemory(*testing.T) opener {
	return func(start time.Time) (Pool, func(time.Duration)) { return memoryAt(start) }
}

func memoryAt(start time.Time, opts ...memory.Option) (*memory.Pool, func(time.Duration)) {
	var now atomic.Int64
	now.Store(start.UnixMilli())
	clock := memory.WithClock(func() time.Time { return time.UnixMilli(now.Load()) })
	return memory.NewPool(append(opts, clock)...), func(d time.Duration) { now.Add(d.Milliseconds()) }
}

func onMiniredis(t *testing.T) opener {
	return func(start time.Time) (Pool, func(time.Duration)) {
		s := startEmbedded(t, start)
		return s.Pool(), s.Advance
	}
}

func onRedis(t *testing.T) opener {
	frozen := redistest.Start(t).Freeze(noon)
	return func(start time.Time) (Pool, func(time.Duration)) { return frozen.Restart(start), frozen.Advance }
}

// onMemoryAndRedis runs a test on the two stores whose clocks can also go back.
func onMemoryAndRedis(t *testing.T, test func(t *testing.T, pool Pool, advance func(time.Duration))) {
	for name, start := range map[string]func(*testing.T) opener{"memory": onMemory, "redis": onRedis} {
		t.Run(name, func(t *testing.T) {
			pool, advance := start(t)(noon)
			test(t, pool, advance)
		})
	}
}

// asTimePasses runs a test in a synctest bubble, on memory and on a real Redis.
// The store's clock is the bubble's, so that time.Sleep moves both.
func asTimePasses(t *testing.T, test func(t *testing.T, pool Pool)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, memory.NewPool()) })
	})
	t.Run("redis", func(t *testing.T) { asTimePassesOnRedis(t, test) })
}

func asTimePassesOnRedis(t *testing.T, test func(t *testing.T, pool Pool)) {
	server := redistest.Start(t)
	synctest.Test(t, func(t *testing.T) {
		pool := server.Follow(time.Now)
		defer time.Sleep(2 * minute) // lets idle workers end
		peek(t, build(t, pool, "test", plenty), "loads the script")
		test(t, pool)
	})
}

// scriptKeys returns the keys among the arguments of a script call.
func scriptKeys(args []any) (keys []string) {
	var count int
	_, _ = fmt.Sscan(fmt.Sprint(args[1]), &count)
	for _, key := range args[2 : 2+count] {
		keys = append(keys, fmt.Sprintf("%s", key))
	}
	return keys
}

// crossSlot returns a pool that, like a Cluster, refuses a script whose keys
// have several hash tags.
func crossSlot(pool Pool) Pool {
	return &tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
		tags := map[string]bool{}
		for _, key := range scriptKeys(args) {
			tag, _, _ := strings.Cut(key, "}")
			tags[tag] = true
		}
		if len(tags) > 1 {
			return nil, redis.Error("CROSSSLOT Keys in request don't hash to the same slot")
		}
		return run()
	}}
}

// distant returns a pool whose script calls take a round trip, half each way.
func distant(pool Pool, roundTrip time.Duration) *tap {
	return &tap{Pool: pool, around: func(_ []any, run func() (any, error)) (any, error) {
		time.Sleep(roundTrip / 2)
		defer time.Sleep(roundTrip / 2)
		return run()
	}}
}

// touches reports whether a script call has a key of the subject.
func touches(args []any, subject string) bool {
	return slices.ContainsFunc(scriptKeys(args), func(key string) bool { return strings.Contains(key, ":"+subject+"}") })
}

// withoutShard returns a sharding proxy which says that the shard of one subject is down.
func withoutShard(pool Pool, subject string) Pool {
	return Sharded(&tap{Pool: pool, around: func(args []any, run func() (any, error)) (any, error) {
		if touches(args, subject) {
			return nil, redis.Error("ERR Connection refused")
		}
		return run()
	}})
}
