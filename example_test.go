package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/memory"
)

func Example() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday)) // in production: limiter.NewPool(url)
	defer server.Close()

	sms := must(limiter.New(server.Pool(), "sms", limiter.Policy{
		limiter.Daily(10, shanghai),
		limiter.Cooldown(time.Minute),
	}))
	for range 3 {
		if res := must(sms.Allow(ctx, "+8613512345678")); res.Allowed {
			fmt.Println("sent; left today:", res.Rules[0].Remaining)
		} else {
			fmt.Println("refused by", res.Rule, "for", res.RetryAfter)
		}
		server.Advance(45 * time.Second)
	}
	// Output:
	// sent; left today: 9
	// refused by cooldown for 15s
	// sent; left today: 8
}

func ExampleNew() {
	ctx, pool := context.Background(), stoppedPool()

	sms, err := limiter.New(pool, "sms", limiter.Policy{ // any redigo pool, or limiter.NewPool(url)
		limiter.Daily(10, shanghai),
		limiter.Cooldown(time.Minute),
	})
	if err != nil {
		panic(err)
	}
	res, err := sms.Allow(ctx, "+8613512345678")
	fmt.Println(res.Allowed, res.Rule, res.RetryAfter, err) // send only if Allowed
	// Output: true cooldown 0s <nil>
}

// The same on a Redis of your own.
func ExampleNewPool() {
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	if err != nil {
		panic(err)
	}
	pool, err := limiter.NewPool("redis://127.0.0.1:6379")
	if err != nil {
		panic(err)
	}
	sms, err := limiter.New(pool, "sms", limiter.Policy{
		limiter.Daily(10, shanghai),
		limiter.Cooldown(time.Minute),
	})
	if err != nil {
		panic(err)
	}
	res, err := sms.Allow(context.Background(), "+8613512345678")
	fmt.Println(res.Allowed, res.Rule, res.RetryAfter, err)
}

func ExampleAllowAll() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	phone := must(limiter.New(server.Pool(), "phone", limiter.Policy{limiter.Cooldown(time.Minute)}))
	ip := must(limiter.New(server.Pool(), "ip", limiter.Policy{limiter.Sliding(5, time.Hour)}))
	for range 2 {
		res := must(limiter.AllowAll(ctx, phone.For("+8613512345678"), ip.For("203.0.113.7")))
		fmt.Println(res.Allowed, "- the IP address has", res.Rules[1].Remaining, "left")
	}
	// Output:
	// true - the IP address has 4 left
	// false - the IP address has 4 left
}

// Free and paid plans. Both are one counter, so an upgrade keeps what was used.
func ExampleRuleFunc_plans() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	paid := map[string]bool{}
	byPlan := limiter.RuleFunc(func(_ context.Context, account string, _ time.Time) (limiter.Limit, error) {
		if paid[account] {
			return limiter.Daily(10_000, time.UTC).Named("paid"), nil
		}
		return limiter.Daily(100, time.UTC).Named("free"), nil
	})
	api := must(limiter.New(server.Pool(), "api", limiter.Policy{byPlan}))

	res := must(api.AllowN(ctx, "acme", 100))
	fmt.Println(res.Rule, res.Remaining)
	paid["acme"] = true
	res = must(api.Allow(ctx, "acme"))
	fmt.Println(res.Rule, res.Remaining)
	// Output:
	// free 0
	// paid 9899
}

// A quota for each week, from Monday.
func ExampleRuleFunc_weekly() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	weekly := limiter.RuleFunc(func(_ context.Context, _ string, now time.Time) (limiter.Limit, error) {
		now = now.UTC()
		monday := time.Date(now.Year(), now.Month(), now.Day()-(int(now.Weekday())+6)%7, 0, 0, 0, 0, time.UTC)
		return limiter.Between(2, monday, monday.AddDate(0, 0, 7)).Named("weekly"), nil
	})
	exports := must(limiter.New(server.Pool(), "exports", limiter.Policy{weekly}))
	for range 3 {
		res := must(exports.Allow(ctx, "acme"))
		fmt.Println(res.Allowed, res.RetryAfter)
	}
	// Output:
	// true 0s
	// true 0s
	// false 84h0m0s
}

// Counting only failed passwords: charge first, and refund on success. Parallel
// guesses cannot get past that, as they would past a Peek.
func ExampleResult_Refund() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	failures := must(limiter.New(server.Pool(), "passwords", limiter.Policy{limiter.Sliding(2, time.Hour)}))
	for _, password := range []string{"right", "right", "right", "wrong", "wrong", "right"} {
		switch res := must(failures.Allow(ctx, "alice")); {
		case !res.Allowed:
			fmt.Println("locked for", res.RetryAfter)
		case password != "right":
			fmt.Println("wrong password")
		default:
			if err := res.Refund(ctx); err != nil {
				log.Println(err) // it counts as a failure, which is safe
			}
			fmt.Println("signed in")
		}
	}
	// Output:
	// signed in
	// signed in
	// signed in
	// wrong password
	// wrong password
	// locked for 1h0m0s
}

// A token budget. The prompt is paid for first, and the answer once its length is known.
func ExampleLimiter_Charge() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	tokens := must(limiter.New(server.Pool(), "tokens", limiter.Policy{limiter.Bucket(6000, time.Minute, 6000)}))
	const prompt, answer = 500, 7000
	for range 2 {
		res := must(tokens.AllowN(ctx, "acme", prompt))
		fmt.Println(res.Allowed, res.Remaining, res.RetryAfter)
		if !res.Allowed {
			continue
		}
		if err := tokens.Charge(ctx, "acme", answer); err != nil {
			log.Println(err)
		}
	}
	// Output:
	// true 5500 0s
	// false 0 20s
}

func ExampleLimiter_Wait() {
	server := must(embedded.Start())
	defer server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	pace := must(limiter.New(server.Pool(), "provider", limiter.Policy{
		limiter.Cooldown(10 * time.Millisecond),
		limiter.Window(2, time.Hour),
	}))
	for range 3 {
		res, err := pace.Wait(ctx, "all")
		fmt.Println(res.Allowed, errors.Is(err, context.DeadlineExceeded))
	}
	// Output:
	// true false
	// true false
	// false true
}

func ExampleLimit_Shadow() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	api := must(limiter.New(server.Pool(), "api", limiter.Policy{
		limiter.Window(100, time.Minute),
		limiter.Window(1, time.Minute).Shadow(),
	}))
	for range 2 {
		res := must(api.Allow(ctx, "acme"))
		fmt.Println("allowed:", res.Allowed, "- the shadow would refuse:", res.Rules[1].RetryAfter > 0)
	}
	// Output:
	// allowed: true - the shadow would refuse: false
	// allowed: true - the shadow would refuse: true
}

// At most two exports run at a time for each account.
func ExampleConcurrent() {
	ctx := context.Background()
	exports := must(limiter.New(memory.NewPool(), "exports", limiter.Policy{limiter.Concurrent(2, 30*time.Second)}))

	var export func(depth int)
	export = func(depth int) {
		res := must(exports.Allow(ctx, "acme"))
		fmt.Println("export", depth, res.Allowed)
		if !res.Allowed {
			return
		}
		release := res.Hold(ctx)
		defer release()
		export(depth + 1) // stands for a call that arrives during the work
	}
	export(1)
	fmt.Println("free again:", must(exports.Peek(ctx, "acme")).Remaining)
	// Output:
	// export 1 true
	// export 2 true
	// export 3 false
	// free again: 2
}

func ExamplePool_rotatingCredentials() {
	const addr, user = "redis.example:6379", "limiter"
	newToken := func(context.Context) (string, error) { return "from your secret store", nil }

	pool := &redis.Pool{MaxActive: 128, MaxIdle: 32, Wait: true, MaxConnLifetime: time.Hour,
		DialContext: func(ctx context.Context) (redis.Conn, error) {
			token, err := newToken(ctx)
			if err != nil {
				return nil, err
			}
			return redis.DialContext(ctx, "tcp", addr, redis.DialUseTLS(true), redis.DialUsername(user), redis.DialPassword(token))
		},
	}
	defer pool.Close()
	if _, err := limiter.New(pool, "api", limiter.Policy{limiter.Window(100, time.Minute)}); err != nil {
		log.Print(err)
	}
}

// Reserve, work and settle. Flush at shutdown delivers whatever an outage has kept back.
func ExampleFlush() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	pool := server.Pool()

	tokens := must(limiter.New(pool, "tokens", limiter.Policy{limiter.Monthly(10_000, time.UTC)}))
	res := must(tokens.AllowN(ctx, "acme", 4000))
	if err := res.Settle(ctx, tokens.For("acme").Cost(70)); err != nil {
		log.Println(err) // after ErrUnavailable, the library repeats it
	}

	shutdown, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	fmt.Println(limiter.Flush(shutdown, pool), must(tokens.Usage(ctx, "acme"))[0].Used)
	// Output: <nil> 70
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

// A limiter of the same name with only one of the rules resets only that rule.
func ExampleLimiter_Reset() {
	ctx, pool := context.Background(), stoppedPool()
	cooldown := limiter.Cooldown(time.Minute)
	reports := must(limiter.New(pool, "reports", limiter.Policy{limiter.Daily(10, time.UTC), cooldown}))
	onlyCooldown := must(limiter.New(pool, "reports", limiter.Policy{cooldown}))

	must(reports.Allow(ctx, "alice"))
	fmt.Println(onlyCooldown.Reset(ctx, "alice"))
	res := must(reports.Allow(ctx, "alice"))
	fmt.Println(res.Allowed, res.Rules[0].Remaining)
	// Output:
	// <nil>
	// true 8
}
