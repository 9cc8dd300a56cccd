package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	goredis "github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"
)

// The middleware limits by IP address. It is called directly, so that no HTTP server's work hides its cost.

func clientAddresses(n int) []string {
	addresses := make([]string, n)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("198.18.%d.%d:50000", i/256, i%256)
	}
	return addresses
}

func ululeMiddlewares(modes ...mode) []contender {
	return inModes("ulule", modes, func(client goredis.UniversalClient) decider {
		return ululeMiddleware(must(ululestore.NewStore(client)))
	})
}

var ululeMiddlewareInProcess = contender{name: "ulule, memory store", peer: true, open: func(*scope, target) decider {
	return ululeMiddleware(ululememory.NewStore())
}}

func ululeMiddleware(store ulule.Store) decider {
	return through(stdlib.NewMiddleware(ulule.New(store, ulule.Rate{Period: time.Hour, Limit: windowLimit})).Handler)
}

// through makes each call a request to a middleware, from the address that is its subject.
func through(middleware func(http.Handler) http.Handler) decider {
	handler := middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	template := must(http.NewRequest(http.MethodGet, "/", nil))
	return func(ctx context.Context, c call) (bool, error) {
		r := template.WithContext(ctx)
		r.RemoteAddr = c.subject
		w := &response{header: http.Header{}}
		handler.ServeHTTP(w, r)
		return w.status == http.StatusOK, nil
	}
}

// A response is an [http.ResponseWriter] that drops its body.
type response struct {
	header http.Header
	status int
}

func (r *response) Header() http.Header         { return r.header }
func (r *response) WriteHeader(status int)      { r.status = status }
func (r *response) Write(b []byte) (int, error) { return len(b), nil }
