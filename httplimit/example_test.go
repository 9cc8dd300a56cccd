package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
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

func ExampleByIP() {
	byIP := httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8"))
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4711"                            // the load balancer
	r.Header.Set("X-Forwarded-For", "192.0.2.1, 203.0.113.7") // what the client claimed, then what the balancer saw
	fmt.Println(byIP(r))
	// Output: 203.0.113.7 <nil>
}
