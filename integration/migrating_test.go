package integration

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-redis/redis_rate/v10"
	v9 "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ulule "github.com/ulule/limiter/v3"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"
	"golang.org/x/time/rate"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

const oldLimit = 1000

// An oldLimiter is another library with a limit of oldLimit, on a real Redis.
type oldLimiter struct {
	allow func() bool
	count func() (int, error)
}

var oldLimiters = map[string]func(*testing.T, *redistest.Server) oldLimiter{
	"INCR and EXPIRE": func(_ *testing.T, server *redistest.Server) oldLimiter {
		pool := server.Pool()
		return oldLimiter{
			allow: func() bool {
				count := server.Do("INCR", "quota:acme").(int64)
				if count == 1 {
					server.Do("EXPIRE", "quota:acme", 3600)
				}
				return count <= oldLimit
			},
			count: func() (int, error) {
				conn := pool.Get()
				defer conn.Close()
				return countOfINCR(conn, "quota:acme", oldLimit)
			},
		}
	},
	"ulule": func(t *testing.T, server *redistest.Server) oldLimiter {
		store, err := ululestore.NewStore(goRedisOn(t, server))
		require.NoError(t, err)
		old := ulule.New(store, ulule.Rate{Period: time.Hour, Limit: oldLimit})
		return oldLimiter{
			allow: func() bool {
				state, err := old.Get(ctx, "acme")
				return assert.NoError(t, err) && !state.Reached
			},
			count: func() (int, error) { return countOfUlule(ctx, old, "acme") },
		}
	},
	"redis_rate": func(t *testing.T, server *redistest.Server) oldLimiter {
		old := redis_rate.NewLimiter(goRedisOn(t, server))
		limit := redis_rate.Limit{Rate: 1, Period: time.Hour, Burst: oldLimit} // nothing refills during the test
		return oldLimiter{
			allow: func() bool {
				res, err := old.Allow(ctx, "acme", limit)
				return assert.NoError(t, err) && res.Allowed == 1
			},
			count: func() (int, error) { return countOfRedisRate(ctx, old, "acme", limit) },
		}
	},
}

func goRedisOn(t *testing.T, server *redistest.Server) *v9.Client {
	client := v9.NewClient(&v9.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Old and new processes serve one tenant side by side, and each new one moves the old count before each call.
func TestLiveCountersAreMovedExactlyOnce(t *testing.T) {
	t.Parallel()
	for name, open := range oldLimiters {
		for layout, wrap := range map[string]func(limiter.Pool) limiter.Pool{
			"one server": func(pool limiter.Pool) limiter.Pool { return pool }, "shards": limiter.Sharded,
		} {
			t.Run(name+" on "+layout, func(t *testing.T) {
				server := redistest.Start(t)
				old, clock := open(t, server), server.Freeze(time.Now())
				moveSideBySide(t, old, wrap(clock.Pool()))
			})
		}
	}
}

func moveSideBySide(t *testing.T, old oldLimiter, pool limiter.Pool) {
	quota := build(t, pool, "quota", limiter.Policy{limiter.Monthly(900, time.UTC)}, limiter.WithTimeout(patience))
	catchUp := func() {
		count, err := old.count()
		assert.NoError(t, err)
		assert.NoError(t, move(ctx, pool, "acme", count))
	}
	charged := func() int {
		usage, err := quota.Usage(ctx, "acme")
		require.NoError(t, err)
		return usage[0].Used
	}
	catchUp()
	require.Zero(t, charged())

	serve := [2]func() bool{old.allow, func() bool {
		catchUp()
		return allow(t, quota, "acme").Allowed
	}}
	var admitted atomic.Int64
	atOnce(8, func(process int) {
		for range 50 {
			if serve[process%2]() {
				admitted.Add(1)
			}
		}
	})
	catchUp()
	require.EqualValues(t, 400, admitted.Load())
	require.Equal(t, 400, charged())

	// The old processes never see the new usage, and go on beyond their own limit.
	for range oldLimit {
		old.allow()
	}
	catchUp()
	catchUp()
	assert.Equal(t, oldLimit+200, charged())
}

func TestABucketAdmitsWhatXTimeRateAdmits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := rate.NewLimiter(8, 20)
		l := build(t, memory.NewPool(), "api", limiter.Policy{limiter.Bucket(8, time.Second, 20)})
		for call := range 2000 {
			res, err := l.AllowN(ctx, "all", 1+call%3)
			require.NoError(t, err)
			require.Equal(t, old.AllowN(time.Now(), 1+call%3), res.Allowed, "call %d", call)
			time.Sleep(time.Duration(call%4) * 125 * time.Millisecond)
		}
	})
}

// Waits are whole milliseconds, and still keep up with a fast rate, as those of x/time/rate do.
func TestWaitReachesItsRateWithAnyBurst(t *testing.T) {
	for _, burst := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			l := build(t, memory.NewPool(), "api", limiter.Policy{limiter.Bucket(900, time.Second, burst)})
			calls := 0
			for began := time.Now(); time.Since(began) < time.Second; calls++ {
				_, err := l.Wait(ctx, "all")
				require.NoError(t, err)
			}
			assert.InDelta(t, 900, calls, 3)
		})
	}
}
