// Command api holds crawlers to 5 requests a second for each IP address, and
// API keys to a daily quota by plan.
//
//	go run ./examples/api
//	curl -i http://127.0.0.1:8080/
//	curl -i -H 'X-API-Key: demo-free' http://127.0.0.1:8080/
//
// It uses the Redis at $REDIS_URL, or else an embedded one. While Redis is down,
// it counts crawlers in its own memory, and API keys get an error.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
)

// replicas is how many copies of this service you run.
const replicas = 1

// In a real service, these come from your database.
var (
	accountOf = map[string]string{"demo-free": "ada", "demo-paid": "grace"} // by API key
	planOf    = map[string]string{"ada": "free", "grace": "paid"}
	quotaOf   = map[string]int{"free": 20, "paid": 10_000}
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	var proxies []netip.Prefix
	flag.Func("proxy", "the `network` of a trusted reverse proxy, such as 127.0.0.1/32 or 10.0.0.0/8; may be repeated", func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		proxies = append(proxies, prefix)
		return err
	})
	flag.Parse()
	log.Fatal(run(*addr, proxies))
}

func run(addr string, proxies []netip.Prefix) error {
	pool, stop, err := embedded.Connect(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	defer stop()
	if err := doctor.Check(context.Background(), pool); err != nil {
		log.Print(err) // and start anyway, since Redis may come up later
	}
	handler, err := newHandler(pool, proxies...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("Try: curl -i -H 'X-API-Key: demo-free' http://%s\n", listener.Addr())
	return (&http.Server{Handler: handler, ReadTimeout: 10 * time.Second}).Serve(listener)
}

// byPlan is a rule. A change of plan keeps what the account has used today.
func byPlan(_ context.Context, account string, _ time.Time) (limiter.Limit, error) {
	plan := planOf[account]
	return limiter.Daily(quotaOf[plan], time.UTC).Named(plan), nil
}

func newHandler(pool limiter.Pool, proxies ...netip.Prefix) (http.Handler, error) {
	// While Redis is down, each replica enforces its share of this limit in memory.
	crawlers, err := limiter.New(pool, "crawlers", limiter.Policy{limiter.Sliding(5, time.Second)}, limiter.WithFallback(replicas))
	if err != nil {
		return nil, err
	}
	// Quotas are paid for, so they have no fallback: they fail closed.
	quotas, err := limiter.New(pool, "quotas", limiter.Policy{limiter.RuleFunc(byPlan)})
	if err != nil {
		return nil, err
	}

	byAddress := httplimit.Middleware(crawlers, httplimit.ByIP(proxies...))
	// The subject is the account, so a new key brings no new quota.
	byAccount := httplimit.Middleware(quotas, func(r *http.Request) (string, error) {
		return accountOf[r.Header.Get("X-API-Key")], nil
	})
	anonymous := byAddress(answer(http.StatusOK, "hello"))
	stranger := byAddress(answer(http.StatusUnauthorized, "unknown API key"))
	customer := byAccount(answer(http.StatusOK, "hello"))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-API-Key"); {
		case key == "":
			anonymous.ServeHTTP(w, r)
		case accountOf[key] == "":
			stranger.ServeHTTP(w, r)
		default:
			customer.ServeHTTP(w, r)
		}
	}), nil
}

func answer(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintln(w, text)
	}
}
