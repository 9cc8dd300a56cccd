// Command votes runs a poll that takes 3 votes from each IP address in each
// calendar day of Asia/Shanghai.
//
//	go run ./examples/votes
//	curl -i -X POST http://127.0.0.1:8080/vote/tea
//
// It uses the Redis at $REDIS_URL, or else an embedded one.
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
	_ "time/tzdata" // so that the zone loads on a host with no zone files

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
)

var choices = []string{"tea", "coffee"}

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
	poll, err := newPoll(pool, proxies...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("Try: curl -i -X POST http://%s/vote/tea\n", listener.Addr())
	return (&http.Server{Handler: poll, ReadTimeout: 10 * time.Second}).Serve(listener)
}

func newPoll(pool *redis.Pool, proxies ...netip.Prefix) (http.Handler, error) {
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	if err != nil {
		return nil, err
	}
	votes, err := limiter.New(pool, "votes", limiter.Policy{limiter.Daily(3, shanghai)})
	if err != nil {
		return nil, err
	}
	limited := httplimit.Middleware(votes, httplimit.ByIP(proxies...))

	// Each choice has its own route, so a vote for an unknown choice uses no quota.
	mux := http.NewServeMux()
	for _, choice := range choices {
		mux.Handle("POST /vote/"+choice, limited(count(pool, choice)))
	}
	// Reject cross-site requests, so that another site cannot vote for its visitors.
	return http.NewCrossOriginProtection().Handler(mux), nil
}

func count(pool *redis.Pool, choice string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn := pool.Get()
		defer conn.Close()
		total, err := redis.Int(conn.Do("HINCRBY", "votes:tally", choice, 1))
		if err != nil {
			log.Print(err)
			http.Error(w, "the vote may not have been counted", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, "%s: %d\n", choice, total)
	}
}
