package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
	"github.com/limiter/limiter/policytext"
)

// stoppedPool returns a store whose clock stands still, so that waits print exactly.
func stoppedPool() limiter.Pool {
	return memory.NewPool(memory.WithClock(func() time.Time { return thursday }))
}

// flushAtShutdown is called after the last request, and before the pool is closed.
func flushAtShutdown(pool limiter.Pool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := limiter.Flush(ctx, pool); err != nil {
		log.Println("some updates did not reach Redis:", err)
	}
}

// The global limit is hot, so each process pays it in advance. Each user's limit stays exact.
func Example_globalLimit() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)

	global := must(limiter.New(pool, "global", limiter.Policy{limiter.Window(50_000, time.Second)}, limiter.WithPrefetch()))
	byUser := must(limiter.New(pool, "user", limiter.Policy{limiter.Window(100, time.Minute)}))

	admit := func(user string) limiter.Result {
		return must(limiter.AllowAll(ctx, byUser.For(user), global.For("all")))
	}

	for range 100 {
		admit("alice")
	}
	refused := admit("alice")
	fmt.Println(refused.Allowed, refused.Limiter, admit("bob").Allowed)
	// Output: false user true
}

// An organisation, its teams and its API keys are on one shard, so one atomic script decides on all three.
func ExampleWithShardKey() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)

	byOrg := limiter.WithShardKey(func(subject string) string {
		org, _, _ := strings.Cut(subject, "/")
		return org
	})
	orgs := must(limiter.New(pool, "org", limiter.Policy{limiter.Monthly(1_000_000, time.UTC)}, byOrg))
	teams := must(limiter.New(pool, "team", limiter.Policy{limiter.Daily(50_000, time.UTC)}, byOrg))
	keys := must(limiter.New(pool, "key", limiter.Policy{limiter.Window(10_000, time.Minute)}, byOrg))

	tokens := func(n int) []limiter.Request {
		return []limiter.Request{orgs.For("acme").Cost(n), teams.For("acme/search").Cost(n), keys.For("acme/key-7").Cost(n)}
	}
	res := must(limiter.AllowAll(ctx, tokens(4000)...))

	fmt.Println(res.Allowed, res.Settle(ctx, tokens(70)...))
	for _, status := range must(limiter.PeekAll(ctx, tokens(1)...)).Rules {
		fmt.Println(status.Limiter, status.Remaining)
	}
	// Output:
	// true <nil>
	// org 999930
	// team 49930
	// key 9930
}

// A call reserves the most tokens that it may use, and then pays for those that it did use.
func Example_payingByTokens() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)
	generate := func(int) (used int) { return 700 }

	tokens := must(limiter.New(pool, "tokens", limiter.Policy{limiter.Window(10_000, time.Minute)}))

	const maxTokens = 4000
	res := must(tokens.AllowN(ctx, "acme", maxTokens))
	if res.Allowed {
		used := generate(maxTokens)
		if err := res.Settle(ctx, tokens.For("acme").Cost(used)); err != nil {
			log.Println(err) // after ErrUnavailable, the library repeats it
		}
	}

	fmt.Println("left during the call:", res.Remaining)
	fmt.Println("left after it:", must(tokens.Peek(ctx, "acme")).Remaining)
	// Output:
	// left during the call: 6000
	// left after it: 9300
}

// When an upstream API tells one worker to wait, the workers of every process wait.
func Example_pacingAnUpstream() {
	pool := stoppedPool()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	send := func() (int, http.Header) {
		fmt.Println("sent")
		return http.StatusTooManyRequests, http.Header{"Retry-After": {"120"}}
	}

	pace := must(limiter.New(pool, "upstream", limiter.Policy{limiter.Bucket(50, time.Second, 10), limiter.Blocklist()}))

	call := func(ctx context.Context) error {
		if _, err := pace.Wait(ctx, "all"); err != nil {
			return err
		}
		if status, header := send(); status == http.StatusTooManyRequests {
			seconds, _ := strconv.Atoi(header.Get("Retry-After"))
			wait := time.Duration(min(max(seconds, 1), 3600)) * time.Second
			return errors.Join(errors.New("the upstream is busy"), pace.Block(ctx, "all", wait))
		}
		return nil
	}

	fmt.Println(call(ctx))
	fmt.Println("the next call gives up:", errors.Is(call(ctx), context.DeadlineExceeded))
	fmt.Println("blocked for", must(pace.Peek(ctx, "all")).RetryAfter)
	// Output:
	// sent
	// the upstream is busy
	// the next call gives up: true
	// blocked for 2m0s
}

// A request that is sent again with the same idempotency key is not charged again.
func Example_chargingARetryOnce() {
	ctx, pool := context.Background(), stoppedPool()

	seen := must(limiter.New(pool, "seen", limiter.Policy{limiter.Window(1, 24*time.Hour)}))
	quota := must(limiter.New(pool, "quota", limiter.Policy{limiter.Monthly(2, time.UTC)}))

	submit := func(tenant, idempotencyKey string) string {
		res, err := limiter.AllowAll(ctx, seen.For(strconv.Quote(tenant)+idempotencyKey), quota.For(tenant))
		switch {
		case err != nil: // an outage, or a key that is too long
			return "failed"
		case res.Allowed:
			return "charged"
		case res.Rules[0].RetryAfter > 0:
			return "a repeat"
		}
		return "over quota"
	}

	for _, key := range []string{"a", "a", "b", "b", "c", "c"} {
		fmt.Println(key, submit("acme", key))
	}
	// Output:
	// a charged
	// a a repeat
	// b charged
	// b a repeat
	// c over quota
	// c over quota
}

// A tenant buys more for this month. The amount grows, and the counter keeps what was used.
func Example_topUp() {
	ctx, pool := context.Background(), stoppedPool()
	purchases := map[string]int{} // your database
	bought := func(tenant, month string) int { return purchases[tenant+" "+month] }

	withTopUps := limiter.RuleFunc(func(_ context.Context, tenant string, now time.Time) (limiter.Limit, error) {
		return limiter.Monthly(1000+bought(tenant, now.UTC().Format("2006-01")), time.UTC), nil
	})

	quota := must(limiter.New(pool, "quota", limiter.Policy{withTopUps}))
	fmt.Println("left:", must(quota.AllowN(ctx, "acme", 1000)).Remaining)
	purchases["acme 2026-01"] += 500
	fmt.Println("left:", must(quota.Peek(ctx, "acme")).Remaining)
	// Output:
	// left: 0
	// left: 500
}

// A plan that does not include a feature has a quota of 0.
func Example_quotaOfZero() {
	ctx, pool := context.Background(), stoppedPool()
	exportsADay := map[string]int{"acme": 5, "trial": 0}

	byPlan := limiter.RuleFunc(func(_ context.Context, tenant string, _ time.Time) (limiter.Limit, error) {
		if exportsADay[tenant] == 0 {
			return limiter.Limit{}, fmt.Errorf("the plan has no exports: %w", limiter.ErrNever)
		}
		return limiter.Daily(exportsADay[tenant], time.UTC), nil
	})

	exports := must(limiter.New(pool, "exports", limiter.Policy{byPlan}))
	for _, tenant := range []string{"acme", "trial"} {
		res, err := exports.Allow(ctx, tenant)
		fmt.Println(tenant, res.Allowed, errors.Is(err, limiter.ErrNever))
	}
	// Output:
	// acme true false
	// trial false true
}

// A new limiter with the old one's name takes over its counters.
func Example_changingPlans() {
	ctx, pool := context.Background(), stoppedPool()

	opts := []limiter.Option{limiter.WithTimeout(time.Second)}

	var api atomic.Pointer[limiter.Limiter] // callers use api.Load()
	reload := func(text string) error {
		policy, err := policytext.Parse(text)
		if err == nil {
			api.Store(must(limiter.New(pool, "api", policy, opts...)))
		}
		return err // with an error, the old policy stays
	}

	fmt.Println(reload("1000/minute burst 1000"), must(api.Load().AllowN(ctx, "acme", 600)).Remaining)
	fmt.Println(reload("1000/day") != nil, must(api.Load().Peek(ctx, "acme")).Remaining)

	// The debt of 600 would have been refilled in 36 seconds. Then the rate is cut.
	fmt.Println(reload("10/minute burst 10"), must(api.Load().Allow(ctx, "acme")).RetryAfter)
	fmt.Println(reload("10/minute burst 1000"), must(api.Load().Allow(ctx, "acme")).Remaining)
	fmt.Println("full again in", must(api.Load().AllowN(ctx, "acme", 1000)).RetryAfter)
	// Output:
	// <nil> 400
	// true 400
	// <nil> 36s
	// <nil> 399
	// full again in 1h0m6s
}

// A usage page shows what was used beyond the quota too, and when it resets.
func ExampleLimiter_Usage() {
	ctx, now := context.Background(), func() time.Time { return thursday } // in production: time.Now
	pool, zone := stoppedPool(), must(time.LoadLocation("Asia/Shanghai"))

	quota := must(limiter.New(pool, "quota", limiter.Policy{limiter.Monthly(1000, zone)}))

	show := func(tenant string) error {
		usage, err := quota.Usage(ctx, tenant)
		for _, u := range usage {
			if !u.Shadow {
				resets := now().Add(u.ResetAfter).Round(time.Minute).In(zone)
				fmt.Printf("%s: %d of %d; resets on %s\n", u.Rule, u.Used, u.Limit, resets.Format("2 January 2006"))
			}
		}
		return err
	}

	res := must(quota.AllowN(ctx, "acme", 900))
	if err := errors.Join(res.Settle(ctx, quota.For("acme").Cost(1460)), show("acme")); err != nil {
		log.Fatal(err)
	}
	// Output: monthly: 1460 of 1000; resets on 1 February 2026
}

// A tenant gets one warning in each month, from whichever process first sees 80%.
func Example_warningOnce() {
	ctx, pool := context.Background(), stoppedPool()
	sendWarning := func(tenant string) error {
		fmt.Println("warned", tenant)
		return nil
	}

	quota := must(limiter.New(pool, "quota", limiter.Policy{limiter.Monthly(1000, time.UTC)}))
	warnings := must(limiter.New(pool, "warnings", limiter.Policy{limiter.Monthly(1, time.UTC)}, limiter.WithRefusalCache(10_000)))

	warn := func(tenant string, status limiter.Status) error {
		if status.Remaining > status.Limit/5 {
			return nil
		}
		once, err := warnings.Allow(ctx, tenant)
		if !once.Allowed {
			return err
		}
		if err := sendWarning(tenant); err != nil {
			return errors.Join(err, once.Refund(ctx)) // a later call tries again
		}
		return nil
	}

	for _, cost := range []int{799, 1, 100} {
		res := must(quota.AllowN(ctx, "acme", cost))
		fmt.Println(res.Remaining, warn("acme", res.Rules[0]))
	}
	// Output:
	// 201 <nil>
	// warned acme
	// 200 <nil>
	// 100 <nil>
}

// A support desk ends a cooldown, and leaves the day's count.
func Example_clearingOneRule() {
	ctx, pool := context.Background(), stoppedPool()

	cooldown := limiter.Cooldown(time.Minute)
	sms := must(limiter.New(pool, "sms", limiter.Policy{limiter.Daily(10, time.UTC), cooldown}))
	onlyCooldown := must(limiter.New(pool, "sms", limiter.Policy{cooldown}))

	must(sms.Allow(ctx, "alice"))
	fmt.Println(onlyCooldown.Reset(ctx, "alice"))
	res := must(sms.Allow(ctx, "alice"))
	fmt.Println(res.Allowed, res.Rules[0].Remaining)
	// Output:
	// <nil>
	// true 8
}

// A person asks what is kept about them, and then has it erased.
func Example_whatIsKept() {
	ctx := context.Background()
	sms := must(limiter.New(stoppedPool(), "sms", limiter.Policy{limiter.Daily(10, time.UTC), limiter.Cooldown(time.Minute)}))
	must(sms.Allow(ctx, "alice"))

	show := func(subject string) {
		for _, u := range must(sms.Usage(ctx, subject)) {
			if u.Used > 0 {
				fmt.Printf("%s: a count of %d, for %v more\n", u.Rule, u.Used, u.ResetAfter)
			}
		}
	}

	show("alice")
	fmt.Println("erased:", sms.Reset(ctx, "alice") == nil)
	show("alice")
	// Output:
	// daily: a count of 1, for 12h0m0s more
	// cooldown: a count of 1, for 1m0s more
	// erased: true
}

// A test sees how its code handles a refusal.
func Example_fakingARefusal() {
	ctx := context.Background()

	api := must(limiter.New(memory.NewPool(), "api", limiter.Policy{limiter.Window(1000, time.Hour)}))
	if err := api.Charge(ctx, "acme", 1000); err != nil {
		log.Fatal(err)
	}

	fmt.Println(must(api.Allow(ctx, "acme")).Allowed)
	// Output: false
}

// A test sees how its code handles an outage.
func Example_fakingAnOutage() {
	ctx, policy := context.Background(), limiter.Policy{limiter.Window(1000, time.Hour)}

	down := must(limiter.NewPool("redis://127.0.0.1"))
	down.Close() // it never connects

	_, err := must(limiter.New(down, "api", policy)).Allow(ctx, "acme")
	res := must(must(limiter.New(down, "api", policy, limiter.WithFailOpen())).Allow(ctx, "acme"))
	fmt.Println(errors.Is(err, limiter.ErrUnavailable), res.Allowed, res.Degraded)
	// Output: true true true
}
