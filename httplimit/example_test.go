package httplimit_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

func ExampleMiddleware() {
	server, err := embedded.StartAt(time.Now())
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	api, err := limiter.New(server.Pool(), "api", limiter.Policy{limiter.Window(2, time.Minute)})
	if err != nil {
		log.Panic(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	handler := httplimit.Middleware(api, httplimit.ByIP())(hello)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Printf("%d remaining=%s retry=%s\n", w.Code, w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("Retry-After"))
	}
	// Output:
	// 200 remaining=1 retry=
	// 200 remaining=0 retry=
	// 429 remaining=0 retry=60
}

func ExampleMiddlewareAll() {
	pool := memory.NewPool()
	tokens, err := limiter.New(pool, "tokens", limiter.Policy{limiter.Window(1000, time.Minute)})
	if err != nil {
		log.Fatal(err)
	}
	global, err := limiter.New(pool, "global", limiter.Policy{limiter.Concurrent(100, 30*time.Second)})
	if err != nil {
		log.Fatal(err)
	}
	tenantOf := func(*http.Request) string { return "acme" } // your authentication
	generate := func(http.ResponseWriter, *http.Request) (used int) { return 30 }

	limit := httplimit.MiddlewareAll(func(r *http.Request) ([]limiter.Request, error) {
		return []limiter.Request{tokens.For(tenantOf(r)).Cost(500), global.For("all")}, nil
	})
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		used := generate(w, r)
		res, _ := httplimit.ResultFrom(r.Context())
		actual := tokens.For(tenantOf(r)).Cost(used)
		err := res.Settle(r.Context(), actual)
		for tries := 1; errors.Is(err, limiter.ErrUnavailable) && tries < 20; tries++ {
			time.Sleep(500 * time.Millisecond)
			err = res.Settle(r.Context(), actual)
		}
		if err != nil {
			log.Println(err) // the reservation may stand
		}
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"), "of", w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// 200 500 of 1000
	// 200 470 of 1000
}

func ExampleByIP() {
	byIP := httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8"))
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4711"                            // the load balancer
	r.Header.Set("X-Forwarded-For", "192.0.2.1, 203.0.113.7") // what the client claimed, then what the balancer saw
	fmt.Println(byIP(r))
	// Output: 203.0.113.7 <nil>
}
