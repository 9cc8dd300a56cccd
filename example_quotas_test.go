package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/policytext"
)

// A call reserves the most tokens that it may use, and then pays for those that it did use.
func Example_payingByTokens() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)
	generate := func(int) (used int) { return 700 }

	tokens := must(limiter.New(pool, "tokens", limiter.Policy{limiter.Window(10_000, time.Minute)}))

	const maxTokens = 4000
	res := must(tokens.AllowN(ctx, "acme", maxTokens))
	if res.Allowed {
		defer func() { _ = res.Refund(ctx) }() // if the work fails or panics; after Settle, it does nothing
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

// A quota that renews on each customer's billing day, or on the last day of a
// month that is too short for it.
func ExampleRuleFunc_billingDay() {
	ctx := context.Background()

	billingDay := map[string]int{"acme": 20, "initech": 31}
	cycle := limiter.RuleFunc(func(_ context.Context, customer string, now time.Time) (limiter.Limit, error) {
		day, found := billingDay[customer]
		if !found {
			return limiter.Limit{}, errors.New("the customer has no billing day")
		}
		year, month, _ := now.UTC().Date()
		renewal := func(month time.Month) time.Time {
			last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
			return time.Date(year, month, min(day, last), 0, 0, 0, 0, time.UTC)
		}
		if now.Before(renewal(month)) {
			month--
		}
		return limiter.Between(1000, renewal(month), renewal(month+1)).Named("cycle"), nil
	})
	for _, pool := range []limiter.Pool{stoppedPool(), poolAt(thursday.AddDate(0, 1, 0))} {
		billed := must(limiter.New(pool, "billed", limiter.Policy{cycle}))
		for _, customer := range []string{"acme", "initech"} {
			fmt.Println(customer, "renews in", must(billed.Allow(ctx, customer)).RefillAfter)
		}
	}
	// Output:
	// acme renews in 108h0m0s
	// initech renews in 372h0m0s
	// acme renews in 108h0m0s
	// initech renews in 300h0m0s
}

// A usage page shows what was used beyond the quota too, and when it resets.
func ExampleLimiter_Usage() {
	ctx, now := context.Background(), func() time.Time { return thursday } // in production: time.Now
	pool := stoppedPool()

	quota := must(limiter.New(pool, "quota", limiter.Policy{limiter.Monthly(1000, time.UTC)}))

	show := func(tenant string) error {
		usage, err := quota.Usage(ctx, tenant)
		for _, u := range usage {
			if !u.Shadow {
				resets := now().Add(u.ResetAfter).Round(time.Minute).UTC()
				fmt.Printf("%s: %d of %d; resets on %s\n", u.Rule, u.Used, u.Limit, resets.Format("2 January 2006 at 15:04"))
			}
		}
		return err
	}

	res := must(quota.AllowN(ctx, "hooli", 900))
	if err := errors.Join(res.Settle(ctx, quota.For("hooli").Cost(1460)), show("hooli")); err != nil {
		log.Fatal(err)
	}
	// Output: monthly: 1460 of 1000; resets on 1 February 2026 at 00:00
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
		res := must(quota.AllowN(ctx, "initech", cost))
		fmt.Println(res.Remaining, warn("initech", res.Rules[0]))
	}
	// Output:
	// 201 <nil>
	// warned initech
	// 200 <nil>
	// 100 <nil>
}

// A new limiter with the old one's name takes over its counters.
func Example_changingPlans() {
	ctx, pool := context.Background(), stoppedPool()

	opts := []limiter.Option{limiter.WithTimeout(time.Second)}

	var api atomic.Pointer[limiter.Limiter] // callers use api.Load()
	reload := func(text string) error {
		policy, err := policytext.Parse(text)
		if err != nil {
			return err // the old policy stays
		}
		api.Store(must(limiter.New(pool, "api", policy, opts...)))
		return nil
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
