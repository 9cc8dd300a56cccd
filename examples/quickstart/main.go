// Command quickstart is the README's limited endpoint.
//
//	go run ./examples/quickstart
//	curl -i http://127.0.0.1:8080/
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
)

func newHandler(pool limiter.Pool, proxies ...netip.Prefix) (http.Handler, error) {
	api, err := limiter.New(pool, "hello", limiter.Policy{limiter.Window(3, time.Minute)})
	if err != nil {
		return nil, err
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	return httplimit.Middleware(api, httplimit.ByIP(proxies...))(hello), nil
}

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	var proxies []netip.Prefix
	flag.Func("proxy", "the `network` of a trusted reverse proxy, such as 127.0.0.1/32 or 10.0.0.0/8; may be repeated", func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		proxies = append(proxies, prefix)
		return err
	})
	flag.Parse()
	pool, _, err := embedded.Connect(os.Getenv("REDIS_URL")) // if it is unset, an embedded server
	if err != nil {
		log.Fatal(err)
	}
	if err := doctor.Check(context.Background(), pool); err != nil {
		log.Print(err) // says what is wrong with this Redis, and how to fix it
	}
	handler, err := newHandler(pool, proxies...)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Try: curl -i http://" + *addr)
	log.Fatal((&http.Server{Addr: *addr, Handler: handler, ReadTimeout: 10 * time.Second}).ListenAndServe())
}
