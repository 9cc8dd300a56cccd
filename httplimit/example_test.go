package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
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
		res, _ := httplimit.ResultFrom(r.Context())
		defer func() { _ = res.Refund(r.Context()) }() // if the work fails or panics; after Settle, it does nothing
		used := generate(w, r)
		if err := res.Settle(r.Context(), tokens.For(tenantOf(r)).Cost(used)); err != nil {
			log.Println(err) // after ErrUnavailable, the library repeats it
		}
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"), "of", w.Header().Get("X-RateLimit-Limit"))
	}

	// At shutdown, once the server has answered its last request:
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := limiter.Flush(ctx, pool); err != nil {
		log.Println(err)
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

func ExampleByIPHeader() {
	byIP := httplimit.ByIPHeader("Forwarded", netip.MustParsePrefix("10.0.0.0/8"))
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4711" // the load balancer
	r.Header.Set("Forwarded", `for="[2001:db8::1]:4711";proto=https`)
	fmt.Println(byIP(r))
	// Output: 2001:db8::/64 <nil>
}

// Blocking an IPv6 client blocks its network, which is its key.
func ExampleIPKey() {
	ctx := context.Background()
	api, err := limiter.New(memory.NewPool(), "api", limiter.Policy{limiter.Blocklist()})
	if err != nil {
		log.Fatal(err)
	}

	err = api.Block(ctx, httplimit.IPKey(netip.MustParseAddr("2001:db8:7:9::42")), time.Hour)

	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "[2001:db8:7:9::43]:1234"
	httplimit.Middleware(api, httplimit.ByIP())(http.NotFoundHandler()).ServeHTTP(w, r)
	fmt.Println(err, w.Code)
	// Output: <nil> 429
}

// A reverse proxy drops the upstream's own headers, which would be added to the middleware's.
func Example_reverseProxy() {
	api, err := limiter.New(memory.NewPool(), "api", limiter.Policy{limiter.Window(20, time.Minute)})
	if err != nil {
		log.Fatal(err)
	}
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "5000")
	}))
	defer backend.Close()
	upstream := &url.URL{Scheme: "http", Host: backend.Listener.Addr().String()}

	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ModifyResponse = func(res *http.Response) error {
		for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
			res.Header.Del(name)
		}
		return nil
	}
	handler := httplimit.Middleware(api, httplimit.ByIP())(proxy)

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Header().Values("X-RateLimit-Limit"))
	// Output: [20]
}

func ExampleWithWait() {
	api, err := limiter.New(memory.NewPool(), "api", limiter.Policy{limiter.Bucket(20, time.Second, 1)})
	if err != nil {
		log.Fatal(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	handler := httplimit.Middleware(api, httplimit.ByIP(), httplimit.WithWait(2*time.Second))(hello)

	for range 3 { // the second and the third are each delayed by 50 ms
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 200
}
