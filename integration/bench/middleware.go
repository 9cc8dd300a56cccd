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

// middlewareRaces returns the races of the HTTP middleware, which limits by IP address. It is
// called directly, so that no HTTP server's work hides its cost.
func middlewareRaces(clients int) []race {
	addresses := make([]string, clients)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("198.18.%d.%d:50000", i/256, i%256)
	}
	our := func() []contender { return ours(setup{policy: "middleware", maxKeys: clients}) }
	onRedis := inModes("ulule", []mode{pipelined, fullDuplex}, func(client goredis.UniversalClient) decider {
		return ululeMiddleware(must(ululestore.NewStore(client)))
	})
	inProcess := contender{name: "ulule, memory store", peer: true, open: func(*scope, target) decider {
		return ululeMiddleware(ululememory.NewStore())
	}}
	return []race{
		{name: "Middleware", load: load{callers: 64, subjects: addresses}, contenders: append(our(), onRedis...)},
		{name: "Middleware", load: load{callers: 512, subjects: addresses}, contenders: append(our(), onRedis...)},
		{name: "Memory, Middleware", load: load{topology: inMemory, callers: 1, subjects: addresses}, contenders: append(our(), inProcess)},
		{name: "Memory, Middleware", load: load{topology: inMemory, callers: 64, subjects: addresses}, contenders: append(our(), inProcess)},
	}
}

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
