package main

import (
	"context"
	"fmt"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/gomodule/redigo/redis"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/redigostore"
	ulule "github.com/ulule/limiter/v3"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"
)

// A mode is a way to configure go-redis. Which is fastest depends on the load.
type mode string

const (
	plain      mode = "plain" // a connection for every caller
	pipelined  mode = "auto-pipelined"
	fullDuplex mode = "full duplex" // auto-pipelined, and sends without waiting for replies
)

func goRedis(s *scope, t target, m mode) goredis.UniversalClient {
	client := goredis.NewUniversalClient(&goredis.UniversalOptions{Addrs: []string{t.addr}, IsClusterMode: t.topology == clustered, PoolSize: 512})
	s.Cleanup(func() { _ = client.Close() })
	switch m {
	case pipelined:
		return must(client.AutoPipeline())
	case fullDuplex:
		options := goredis.DefaultBlockingAutoPipelineOptions()
		options.FullDuplex = true
		return must(client.AutoPipelineWithOptions(options))
	}
	return client
}

// inModes returns a peer once for each mode of its client.
func inModes(name string, modes []mode, open func(goredis.UniversalClient) decider) (peers []contender) {
	for _, m := range modes {
		peers = append(peers, contender{name: name + ", " + string(m), peer: true, open: func(s *scope, t target) decider {
			return open(goRedis(s, t, m))
		}})
	}
	return peers
}

// ulules divides the subjects among n policies. It makes one call for each
// period in turn, as the users of ulule must.
func ulules(n int, periods []time.Duration, modes ...mode) []contender {
	name := "ulule"
	if len(periods) == 2 {
		name += " twice"
	}
	return inModes(name, modes, func(client goredis.UniversalClient) decider {
		policies := make([][]*ulule.Limiter, n)
		for i := range policies {
			for j, period := range periods {
				store := must(ululestore.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: fmt.Sprint([]string{"api", "day"}[j], i)}))
				policies[i] = append(policies[i], ulule.New(store, ulule.Rate{Period: period, Limit: windowLimit}))
			}
		}
		return askUlule(policies)
	})
}

func askUlule(policies [][]*ulule.Limiter) decider {
	return func(ctx context.Context, c call) (bool, error) {
		for _, l := range policies[c.index%len(policies)] {
			if state, err := l.Get(ctx, c.subject); err != nil || state.Reached {
				return false, err
			}
		}
		return true, nil
	}
}

// ululeGlobalAndUser makes one call for the subject, and one for all subjects together.
var ululeGlobalAndUser = inModes("ulule twice", []mode{pipelined}, func(client goredis.UniversalClient) decider {
	store := must(ululestore.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: "api"}))
	ask := askUlule([][]*ulule.Limiter{{ulule.New(store, ulule.Rate{Period: time.Hour, Limit: windowLimit})}})
	return func(ctx context.Context, c call) (bool, error) {
		if admitted, err := ask(ctx, c); !admitted {
			return false, err
		}
		return ask(ctx, call{subject: "all"})
	}
})

func redisRates(b bucket, modes ...mode) []contender {
	return inModes("redis_rate", modes, func(client goredis.UniversalClient) decider {
		l := redis_rate.NewLimiter(client)
		return func(ctx context.Context, c call) (bool, error) {
			res, err := l.AllowN(ctx, c.subject, redis_rate.Limit{Rate: b.size, Burst: b.size, Period: b.span}, c.cost)
			return err == nil && res.Allowed > 0, err
		}
	})
}

func redigoPool(s *scope, addr string) *redis.Pool {
	pool := &redis.Pool{MaxIdle: 512, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", addr) }}
	s.Cleanup(func() { _ = pool.Close() })
	return pool
}

var throttledLimiter = contender{name: "throttled", peer: true, open: func(s *scope, t target) decider {
	store := must(redigostore.NewCtx(redigoPool(s, t.addr), "throttled:", 0))
	quota := throttled.RateQuota{MaxRate: throttled.PerDuration(callBucket.size, callBucket.span), MaxBurst: callBucket.size}
	l := must(throttled.NewGCRARateLimiterCtx(store, quota))
	return func(ctx context.Context, c call) (bool, error) {
		limited, _, err := l.RateLimitCtx(ctx, c.subject, c.cost)
		return !limited, err
	}
}}

var handWritten = contender{name: "SET NX, then INCR", open: func(s *scope, t target) decider {
	pool := redigoPool(s, t.addr)
	return func(ctx context.Context, c call) (bool, error) {
		conn, err := pool.GetContext(ctx)
		if err != nil {
			return false, err
		}
		defer conn.Close()
		if _, err := conn.Do("SET", "hand:"+c.subject, 0, "EX", 3600, "NX"); err != nil {
			return false, err
		}
		n, err := redis.Int(conn.Do("INCR", "hand:"+c.subject))
		return n <= windowLimit, err
	}
}}

var bareIncr = contender{name: "bare INCR on rueidis (no limiter)", open: func(s *scope, t target) decider {
	client := must(rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{t.addr}, DisableCache: true, AlwaysPipelining: true, PipelineMultiplex: -1,
	}))
	s.Cleanup(client.Close)
	return func(ctx context.Context, c call) (bool, error) {
		return true, client.Do(ctx, client.B().Incr().Key(c.subject).Build()).Error()
	}
}}
