package main

import (
	"context"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/gomodule/redigo/redis"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/redigostore"
	ulule "github.com/ulule/limiter/v3"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/limiter/limiter"
)

// plenty is a limit that admits every call of a run. Spread over a year, it
// refills slowly enough that a bucket's key exists from one call to the next.
const (
	plenty = 1_000_000
	year   = 365 * 24 * time.Hour
)

// A decider makes one decision, and reports whether it admitted.
type decider func(ctx context.Context, subject string) (bool, error)

// A contender is a way of deciding. It opens what it needs in a scope.
type contender struct {
	name  string
	open  func(s *scope, addr string) decider
	fewer int // if set, it has this many times fewer subjects than the others
}

func ours(name string, policy limiter.Policy, opts ...limiter.Option) contender {
	return oursOn(newPool, name, policy, opts...)
}

func oursOn(pool func(*scope, string) *redis.Pool, name string, policy limiter.Policy, opts ...limiter.Option) contender {
	return contender{name: name, open: func(s *scope, addr string) decider {
		l := must(limiter.New(pool(s, addr), "api", policy, opts...))
		return func(ctx context.Context, subject string) (bool, error) {
			res, err := l.Allow(ctx, subject)
			return res.Allowed, err
		}
	}}
}

func newPool(s *scope, addr string) *redis.Pool {
	pool := must(limiter.NewPool("redis://" + addr))
	s.Cleanup(func() { _ = pool.Close() })
	return pool
}

// goRedis returns a go-redis client with a connection for every caller, or its auto-pipeliner.
func goRedis(s *scope, addr string, pipelined bool) goredis.UniversalClient {
	client := goredis.NewClient(&goredis.Options{Addr: addr, PoolSize: 512})
	s.Cleanup(func() { _ = client.Close() })
	if pipelined {
		return must(client.AutoPipeline())
	}
	return client
}

func mode(pipelined bool) string {
	if pipelined {
		return ", auto-pipelined"
	}
	return ", plain"
}

// ululeLimiter makes one call for each period, in turn, as its users must.
func ululeLimiter(name string, pipelined bool, periods ...time.Duration) contender {
	return contender{name: name + mode(pipelined), open: func(s *scope, addr string) decider {
		client := goRedis(s, addr, pipelined)
		var limiters []*ulule.Limiter
		for i, period := range periods {
			store := must(ululestore.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: []string{"limiter", "daily"}[i]}))
			limiters = append(limiters, ulule.New(store, ulule.Rate{Period: period, Limit: plenty}))
		}
		return func(ctx context.Context, subject string) (bool, error) {
			for _, l := range limiters {
				if state, err := l.Get(ctx, subject); err != nil || state.Reached {
					return false, err
				}
			}
			return true, nil
		}
	}}
}

func redisRate(pipelined bool) contender {
	return contender{name: "redis_rate" + mode(pipelined), open: func(s *scope, addr string) decider {
		l := redis_rate.NewLimiter(goRedis(s, addr, pipelined))
		return func(ctx context.Context, subject string) (bool, error) {
			res, err := l.Allow(ctx, subject, redis_rate.Limit{Rate: plenty, Burst: plenty, Period: year})
			return err == nil && res.Allowed > 0, err
		}
	}}
}

func redigoPool(s *scope, addr string) *redis.Pool {
	pool := &redis.Pool{MaxIdle: 512, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", addr) }}
	s.Cleanup(func() { _ = pool.Close() })
	return pool
}

var throttledLimiter = contender{name: "throttled", open: func(s *scope, addr string) decider {
	store := must(redigostore.NewCtx(redigoPool(s, addr), "throttled:", 0))
	l := must(throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(plenty, year), MaxBurst: plenty}))
	return func(ctx context.Context, subject string) (bool, error) {
		limited, _, err := l.RateLimitCtx(ctx, subject, 1)
		return !limited, err
	}
}}

var handWritten = contender{name: "SET NX, then INCR", open: func(s *scope, addr string) decider {
	pool := redigoPool(s, addr)
	return func(ctx context.Context, subject string) (bool, error) {
		conn, err := pool.GetContext(ctx)
		if err != nil {
			return false, err
		}
		defer conn.Close()
		if _, err := conn.Do("SET", "hand:"+subject, 0, "EX", 3600, "NX"); err != nil {
			return false, err
		}
		n, err := redis.Int(conn.Do("INCR", "hand:"+subject))
		return n <= plenty, err
	}
}}

var bareIncr = contender{name: "bare INCR on rueidis (no limiter)", open: func(s *scope, addr string) decider {
	client := must(rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr}, DisableCache: true, AlwaysPipelining: true, PipelineMultiplex: -1,
	}))
	s.Cleanup(client.Close)
	return func(ctx context.Context, subject string) (bool, error) {
		return true, client.Do(ctx, client.B().Incr().Key(subject).Build()).Error()
	}
}}
