package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
)

// The global limit is hot, so each process pays it in advance. Each user's limit stays exact.
func Example_globalLimit() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)

	global := must(limiter.New(pool, "global", limiter.Policy{limiter.Window(50_000, time.Second)}, limiter.WithPrefetch()))
	byUser := must(limiter.New(pool, "user", limiter.Policy{limiter.Window(100, time.Minute)}))

	admit := func(user string) (limiter.Result, error) {
		return limiter.AllowAll(ctx, byUser.For(user), global.For("all"))
	}

	for range 100 {
		must(admit("alice"))
	}
	refused := must(admit("alice"))
	fmt.Println(refused.Allowed, refused.Limiter, must(admit("bob")).Allowed)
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

// The usual headers describe requests, and a second set describes tokens.
func Example_headersForTokens() {
	pool := stoppedPool()
	requests := must(limiter.New(pool, "requests", limiter.Policy{limiter.Window(20, time.Minute)}))
	tokens := must(limiter.New(pool, "tokens", limiter.Policy{limiter.Window(10_000, time.Minute), limiter.Monthly(1_000_000, time.UTC)}))
	tenantOf := func(*http.Request) string { return "globex" } // your authentication

	setTokenHeaders := func(w http.ResponseWriter, res limiter.Result) {
		fewest := math.MaxInt
		for _, s := range res.Rules {
			if s.Limiter == "tokens" && !s.Shadow && s.Remaining < fewest {
				fewest = s.Remaining
				w.Header().Set("X-RateLimit-Limit-Tokens", strconv.Itoa(s.Limit))
				w.Header().Set("X-RateLimit-Remaining-Tokens", strconv.Itoa(s.Remaining))
			}
		}
	}
	limit := httplimit.MiddlewareAll(func(r *http.Request) ([]limiter.Request, error) {
		return []limiter.Request{requests.For(tenantOf(r)), tokens.For(tenantOf(r)).Cost(6000)}, nil
	}, httplimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, res limiter.Result) {
		setTokenHeaders(w, res)
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, "over the limit on "+res.Limiter, http.StatusTooManyRequests)
	}))
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		res, _ := httplimit.ResultFrom(r.Context())
		setTokenHeaders(w, res)
		fmt.Fprintln(w, "hello")
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Header().Get("X-RateLimit-Remaining"), " ", w.Header().Get("X-RateLimit-Remaining-Tokens"), " ", w.Body)
	}
	// Output:
	// 19 4000 hello
	// 19 4000 over the limit on tokens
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

	pace := must(limiter.New(pool, "upstream", limiter.Policy{limiter.Bucket(40, time.Second, 10), limiter.Blocklist()}))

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

// A client that goes on after 20 refusals is banned for an hour, and the ban then ends.
func Example_banning() {
	pool := stoppedPool()
	var proxies []netip.Prefix
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	site := must(limiter.New(pool, "site", limiter.Policy{limiter.Window(100, time.Minute), limiter.Blocklist()}))
	strikes := must(limiter.New(pool, "strikes", limiter.Policy{limiter.Window(20, 10*time.Minute)}))

	clientIP := httplimit.ByIP(proxies...)
	addStrike := func(r *http.Request) error {
		key, err := clientIP(r)
		if err != nil {
			return err
		}
		ctx := context.WithoutCancel(r.Context())
		if res, err := strikes.Allow(ctx, key); err != nil || res.Allowed {
			return err
		}
		return site.Block(ctx, key, time.Hour)
	}
	handler := httplimit.Middleware(site, clientIP, httplimit.WithRefusal(func(w http.ResponseWriter, r *http.Request, res limiter.Result) {
		isBanned := slices.ContainsFunc(res.Rules, func(s limiter.Status) bool { return s.Rule == "blocked" })
		if !isBanned {
			if err := addStrike(r); err != nil {
				log.Println(err)
			}
		}
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, "too many requests", http.StatusTooManyRequests)
	}))(hello)

	for _, calls := range []int{121, 1, 50} {
		var w *httptest.ResponseRecorder
		for range calls {
			w = httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		}
		fmt.Println(w.Code, w.Header().Get("Retry-After"))
	}
	ctx, key := context.Background(), "192.0.2.1"
	fmt.Println("forgiven:", strikes.Reset(ctx, key))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println("strikes during the ban:", must(strikes.Usage(ctx, key))[0].Used)
	// Output:
	// 429 60
	// 429 3600
	// 429 3600
	// forgiven: <nil>
	// strikes during the ban: 0
}

// A request that is sent again with the same idempotency key is not charged again.
func Example_chargingARetryOnce() {
	ctx, pool := context.Background(), stoppedPool()
	quota := must(limiter.New(pool, "quota", limiter.Policy{limiter.Monthly(1000, time.UTC)}))
	must(quota.AllowN(ctx, "umbrella", 996))

	seen := must(limiter.New(pool, "seen", limiter.Policy{limiter.Window(1, 24*time.Hour)}))

	isRepeat := func(s limiter.Status) bool { return s.Limiter == "seen" && s.RetryAfter > 0 }
	submit := func(tenant, idempotencyKey string) string {
		requests := []limiter.Request{quota.For(tenant)}
		if idempotencyKey != "" {
			requests = append(requests, seen.For(strconv.Quote(tenant)+idempotencyKey))
		}
		res, err := limiter.AllowAll(ctx, requests...)
		switch {
		case err != nil: // an outage, or a key that is too long
			return "failed"
		case res.Allowed:
			return "charged"
		case slices.ContainsFunc(res.Rules, isRepeat):
			return "a repeat"
		}
		return "over quota"
	}

	for _, key := range []string{"", "", "a", "a", "b", "b", "c", "c"} {
		fmt.Printf("%q %s\n", key, submit("umbrella", key))
	}
	// Output:
	// "" charged
	// "" charged
	// "a" charged
	// "a" a repeat
	// "b" charged
	// "b" a repeat
	// "c" over quota
	// "c" over quota
}
