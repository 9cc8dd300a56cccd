// Command gateway puts one set of limits in front of a gin route and a gRPC
// service: requests a minute, tokens that are reserved and then settled, calls
// in progress, a global cap and an administrator's block. It is a module of its
// own, so that importers of limiter do not inherit its dependencies.
//
//	ADMIN_PASSWORD=secret go -C examples/gateway run .
//	curl -i -H 'X-API-Key: demo-free' -H 'Max-Tokens: 100' -d 'three short words' http://127.0.0.1:8080/v1/complete
//	curl -H 'X-API-Key: demo-free' http://127.0.0.1:8080/v1/usage
//	curl -i -u admin:secret -X PUT 'http://127.0.0.1:8080/admin/blocks/ada?for=10m'
//
// It uses the Redis at $REDIS_URL, or else an embedded one. With -cluster, that is
// a node of a Redis Cluster: see shard_by_tenant in plans.yaml. It prints its
// OpenTelemetry metrics once a minute. On SIGTERM it lets the calls in progress
// end, and settles them. It limits by API key and reads no client's address, so a
// reverse proxy in front of it needs no setting.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/exporters/stdout/stdoutmetric"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/goredis"
)

//go:embed plans.yaml
var defaultPlans []byte

func main() {
	httpAddr := flag.String("http", "127.0.0.1:8080", "the address to serve HTTP on")
	grpcAddr := flag.String("grpc", "127.0.0.1:9090", "the address to serve gRPC on")
	isCluster := flag.Bool("cluster", false, "$REDIS_URL is a node of a Redis Cluster")
	plans := defaultPlans
	flag.Func("plans", "a `file` to read in place of the built-in plans.yaml", func(name string) (err error) {
		plans, err = os.ReadFile(name)
		return err
	})
	flag.Parse()
	newClient := newServerClient
	if *isCluster {
		newClient = newClusterClient
	}
	if err := run(*httpAddr, *grpcAddr, plans, newClient); err != nil {
		log.Fatal(err)
	}
}

func newServerClient(url string) (redis.UniversalClient, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

func newClusterClient(url string) (redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(url)
	if err != nil {
		return nil, err
	}
	return redis.NewClusterClient(options), nil
}

func run(httpAddr, grpcAddr string, plans []byte, newClient func(url string) (redis.UniversalClient, error)) error {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		server, err := embedded.Start()
		if err != nil {
			return err
		}
		defer server.Close()
		url = server.URL()
		slog.Warn("no REDIS_URL: using an embedded server, so limits are per process and end with it")
	}
	client, err := newClient(url)
	if err != nil {
		return errors.New("REDIS_URL is not a Redis URL") // err could quote the password
	}
	pool := goredis.NewPool(client)
	// Start anyway: Redis may be down only for a moment.
	if err := doctor.Check(context.Background(), pool); err != nil {
		slog.Warn("Redis is not ready for the limiter", "error", err)
	}

	exporter, err := stdoutmetric.New() // in production, an OTLP or Prometheus exporter
	if err != nil {
		return err
	}
	observe, err := newObserver(metric.NewMeterProvider(metric.WithReader(metric.NewPeriodicReader(exporter))))
	if err != nil {
		return err
	}
	g, err := newGateway(plans, pool, limiter.WithObserver(observe))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	return g.serve(ctx, httpAddr, grpcAddr)
}
