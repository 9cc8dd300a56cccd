package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/cluster"
	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

// workingTree opens this library. runWithRelease compiles a renamed copy of
// this file against the last release, so the file may use only the released
// API, and may declare only this type and its methods.
type workingTree struct {
	extra []limiter.Option // such as those that the last release lacks
}

func (v workingTree) open(set setup, s *scope, t target) decider {
	if t.topology == inMemory {
		return v.on(memory.NewPool(memory.WithMaxKeys(set.maxKeys)), set)
	}
	if set.goRedis {
		return v.on(goredis.NewPool(goRedis(s, t, plain)), set)
	}
	if t.topology == clustered {
		pool := must(cluster.NewPool([]string{"redis://" + t.addr}))
		s.Cleanup(func() { _ = pool.Close() })
		return v.on(pool, set)
	}
	pool := must(limiter.NewPool("redis://" + t.addr))
	s.Cleanup(func() { _ = pool.Close() })
	if set.ownPool {
		pool = redigoPool(s, t.addr)
	}
	if t.topology == sharded {
		return v.on(limiter.Sharded(pool), set)
	}
	return v.on(pool, set)
}

func (v workingTree) on(pool limiter.Pool, set setup) decider {
	opts := []limiter.Option{limiter.WithTimeout(time.Minute)} // a busy machine must not end the run
	opts = append(opts, v.extra...)
	switch set.policy {
	case "codes":
		return v.codes(pool, opts)
	case "concurrent":
		return v.concurrent(pool, set.slotsTaken, opts)
	case "settle":
		return v.settle(pool, opts)
	case "global and user":
		return v.globalAndUser(pool, opts)
	case "tenant":
		return v.tenant(pool, opts)
	case "middleware":
		l := must(limiter.New(pool, "api", limiter.Policy{limiter.Window(windowLimit, time.Hour)}, opts...))
		return through(httplimit.Middleware(l, httplimit.ByIP()))
	}
	if set.cache {
		opts = append(opts, limiter.WithRefusalCache(1000))
	}
	limiters := make([]*limiter.Limiter, max(set.limiters, 1))
	for i := range limiters {
		name := "api"
		if i > 0 {
			name = fmt.Sprint(name, i)
		}
		hourly := limiter.Window(windowLimit+i, time.Hour) // each limiter has its own limit
		limiters[i] = must(limiter.New(pool, name, map[string]limiter.Policy{
			"window":           {hourly},
			"daily and window": {limiter.Daily(windowLimit, must(time.LoadLocation("Asia/Shanghai"))), hourly},
			"bucket":           {limiter.Bucket(set.bucket.size, set.bucket.span, set.bucket.size)},
			"sliding":          {limiter.Sliding(10_000, time.Hour)},
			"cooldown":         {limiter.Cooldown(time.Hour)},
		}[set.policy], opts...))
	}
	return func(ctx context.Context, c call) (bool, error) {
		res, err := limiters[c.index%len(limiters)].AllowN(ctx, c.subject, c.cost)
		return res.Allowed, err
	}
}

// concurrent takes a slot and releases it, while other slots of the first subject stay taken.
func (workingTree) concurrent(pool limiter.Pool, taken int, opts []limiter.Option) decider {
	l := must(limiter.New(pool, "api", limiter.Policy{limiter.Concurrent(10_000, time.Hour)}, opts...))
	for range taken {
		must(l.Allow(context.Background(), phone(0)))
	}
	return func(ctx context.Context, c call) (bool, error) {
		res, err := l.Allow(ctx, c.subject)
		release := res.Hold(ctx)
		defer release()
		return res.Allowed, err
	}
}

// settle reserves an estimate, and then settles at the call's cost, which may be lower or higher.
func (workingTree) settle(pool limiter.Pool, opts []limiter.Option) decider {
	l := must(limiter.New(pool, "api", limiter.Policy{limiter.Window(windowLimit, time.Hour)}, opts...))
	return func(ctx context.Context, c call) (bool, error) {
		res, err := l.AllowN(ctx, c.subject, estimate)
		if err != nil {
			return false, err
		}
		return res.Allowed, res.Settle(ctx, l.For(c.subject).Cost(c.cost))
	}
}

// globalAndUser makes one decision about the subject and about all subjects together.
func (workingTree) globalAndUser(pool limiter.Pool, opts []limiter.Option) decider {
	policy := limiter.Policy{limiter.Window(windowLimit, time.Hour)}
	global := must(limiter.New(pool, "global", policy, opts...))
	user := must(limiter.New(pool, "api", policy, opts...))
	return func(ctx context.Context, c call) (bool, error) {
		res, err := limiter.AllowAll(ctx, user.For(c.subject), global.For("all"))
		return res.Allowed, err
	}
}

// tenant checks requests, tokens, the month and slots, for an organisation, a team and an API key. Then it refunds them.
func (workingTree) tenant(pool limiter.Pool, opts []limiter.Option) decider {
	requests := must(limiter.New(pool, "requests", limiter.Policy{limiter.Window(windowLimit, time.Minute)}, opts...))
	tokens := must(limiter.New(pool, "tokens", limiter.Policy{limiter.Bucket(tokenBucket.size, tokenBucket.span, tokenBucket.size)}, opts...))
	month := must(limiter.New(pool, "month", limiter.Policy{limiter.Monthly(windowLimit, time.UTC)}, opts...))
	slots := must(limiter.New(pool, "slots", limiter.Policy{limiter.Concurrent(10_000, time.Hour)}, opts...))
	return func(ctx context.Context, c call) (bool, error) {
		var all []limiter.Request
		for _, level := range []string{c.subject, c.subject + "/team", c.subject + "/team/key"} {
			all = append(all, requests.For(level), tokens.For(level).Cost(estimate), month.For(level).Cost(estimate), slots.For(level))
		}
		res, err := limiter.AllowAll(ctx, all...)
		if err != nil {
			return false, err
		}
		return res.Allowed, res.Refund(ctx)
	}
}

// codes issues a code and verifies it. Sends has two sliding logs and a counter, as it has by default.
func (workingTree) codes(pool limiter.Pool, opts []limiter.Option) decider {
	codes := must(limiter.NewCodes(pool, "login", limiter.CodesConfig{
		Secrets: [][]byte{make([]byte, 32)},
		Sends:   limiter.Policy{limiter.Window(windowLimit, time.Minute), limiter.Sliding(10_000, time.Hour), limiter.Sliding(10_000, day)},
	}, opts...))
	var sessions atomic.Int64
	return func(ctx context.Context, c call) (bool, error) {
		to := limiter.Target{To: c.subject, Session: strconv.FormatInt(sessions.Add(1), 10)}
		code, err := codes.Issue(ctx, to)
		if err != nil {
			return false, err
		}
		return true, codes.Verify(ctx, to, code.Digits())
	}
}
