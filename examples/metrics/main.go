// Command metrics reports a limiter's work to Prometheus. It is a module of its
// own, so that importers of limiter do not inherit the Prometheus client.
//
//	go -C examples/metrics run .
//	curl http://127.0.0.1:8080/
//	curl http://127.0.0.1:8080/metrics
//
// It uses the Redis at $REDIS_URL, or else an embedded one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
)

// observer returns a function for WithObserver, which any number of limiters
// and codes can share. No label holds the subject: that is personal data, and
// would make a series for every client.
func observer(registry prometheus.Registerer) func(context.Context, limiter.Event) {
	operations := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "limiter_operations_total", Help: "Operations, by outcome.",
	}, []string{"limiter", "op", "outcome"})
	refusals := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "limiter_rule_refusals_total", Help: "Calls that a rule refused or, as a shadow, would have.",
	}, []string{"limiter", "rule", "shadow"})
	latency := promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "limiter_duration_seconds", Help: "How long operations took.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 2, 16),
	}, []string{"limiter", "op"})

	return func(_ context.Context, e limiter.Event) {
		operations.WithLabelValues(e.Limiter, e.Op, outcome(e)).Inc()
		latency.WithLabelValues(e.Limiter, e.Op).Observe(e.Elapsed.Seconds())
		for _, rule := range e.Result.Rules {
			// In an AllowAll, each limiter's event has the rules of all.
			if rule.RetryAfter > 0 && rule.Limiter == e.Limiter && e.Op != "peek" {
				refusals.WithLabelValues(e.Limiter, rule.Rule, fmt.Sprint(rule.Shadow)).Inc()
			}
		}
	}
}

func outcome(e limiter.Event) string {
	switch {
	case e.Result.Degraded:
		return "degraded"
	case hasRefused(e):
		return "refused"
	case e.Result.RetryAfter > 0: // another limiter of the decision has refused
		return "skipped"
	case e.Err == nil:
		return "ok"
	case errors.Is(e.Err, limiter.ErrUnavailable):
		return "unavailable"
	case errors.Is(e.Err, limiter.ErrNoCode), errors.As(e.Err, new(*limiter.WrongCodeError)):
		return "wrong_code"
	}
	return "error"
}

// hasRefused reports whether a rule of the event's own limiter has refused.
func hasRefused(e limiter.Event) bool {
	return slices.ContainsFunc(e.Result.Rules, func(rule limiter.Status) bool {
		return rule.Limiter == e.Limiter && rule.RetryAfter > 0 && !rule.Shadow
	})
}

func newHandler(pool limiter.Pool, proxies ...netip.Prefix) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	pages, err := limiter.New(pool, "pages", limiter.Policy{
		limiter.Window(5, time.Minute),
		limiter.Window(2, time.Minute).Shadow().Named("tighter"), // a trial: it is measured, and never refuses
	}, limiter.WithFailOpen(), limiter.WithObserver(observer(registry)))
	if err != nil {
		return nil, err
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	mux := http.NewServeMux()
	mux.Handle("/", httplimit.Middleware(pages, httplimit.ByIP(proxies...))(hello))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux, nil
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
	fmt.Printf("Load http://%s a few times, then read /metrics\n", listener.Addr())
	return (&http.Server{Handler: handler, ReadTimeout: 10 * time.Second}).Serve(listener)
}
