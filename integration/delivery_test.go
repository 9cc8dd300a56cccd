package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/integration/internal/delay"
	"github.com/limiter/limiter/internal/redistest"
)

var tokens = limiter.Policy{tokensRule}

func TestClientsThatHangUpDuringTheirAdmissionPayNothing(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, c client) {
		server := redistest.Start(t)
		pool := c.single(t, settings{}, delay.Proxy(t, server.Addr, 40*time.Millisecond)).pool
		l := build(t, pool, "api", tokens, limiter.WithTimeout(patience))
		require.Zero(t, used(t, l, "acme"))

		var served atomic.Int64
		reserve := httplimit.MiddlewareAll(func(*http.Request) ([]limiter.Request, error) {
			return []limiter.Request{l.For("acme").Cost(4000)}, nil
		})
		handler := reserve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			served.Add(1)
			res, _ := httplimit.ResultFrom(r.Context())
			assert.NoError(t, res.Settle(r.Context(), l.For("acme").Cost(70)))
		}))
		const clients = 100
		atOnce(clients, func(i int) {
			ctx, hangUp := context.WithCancel(ctx)
			defer time.AfterFunc(time.Duration(i)*time.Millisecond, hangUp).Stop()
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "GET", "/", nil))
		})
		flush(t, pool)
		assert.Less(t, served.Load(), int64(clients))
		assert.EqualValues(t, 70*served.Load(), used(t, l, "acme"))
	})
}

func TestAPausedRedisDoesNotRunAnAdmissionWhenItWakes(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, c client) {
		server := redistest.Start(t)
		pool := c.single(t, settings{}, server.Addr).pool
		l := build(t, pool, "api", tokens, limiter.WithTimeout(patience))
		require.Zero(t, used(t, l, "acme"))
		server.Do("CONFIG", "RESETSTAT")

		server.Signal(syscall.SIGSTOP)
		_, err := build(t, pool, "api", tokens, limiter.WithTimeout(200*time.Millisecond)).AllowN(ctx, "acme", 4000)
		require.ErrorIs(t, err, limiter.ErrUnavailable)
		flush(t, pool) // the wait for a late reply is over
		server.Signal(syscall.SIGCONT)
		eventually(t, "Redis has read the call", func() bool { return server.CommandCounts()["evalsha"] > 0 })
		assert.Zero(t, server.Do("DBSIZE"))
	})
}

func TestPendingUpdatesAreGivenUpWhenTheClientIsClosed(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, a app, server *redistest.Server) {
		res := allow(t, build(t, a.pool, "api", hourly), "alice")
		server.Kill()
		require.ErrorIs(t, res.Refund(ctx), limiter.ErrUnavailable)
		require.NoError(t, a.Close())
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		assert.ErrorIs(t, limiter.Flush(ctx, a.pool), limiter.ErrNever)
		assert.ErrorContains(t, res.Refund(ctx), "closed")
	}
	for _, c := range slices.Concat(clients, variants) {
		t.Run(c.name, func(t *testing.T) {
			server := redistest.Start(t)
			check(t, c.single(t, settings{}, server.Addr), server)
			if c.cluster != nil {
				node := startCluster(t, 1, 0, "60000")[0]
				check(t, c.cluster(t, settings{}, node.Addr), node)
			}
			if c.sentinel != nil {
				master := redistest.Start(t)
				check(t, c.sentinel(t, settings{}, "main", watch(t, master)), master)
			}
		})
	}
}

// watch starts a Sentinel for a master named "main", and returns its address.
func watch(t *testing.T, master *redistest.Server) string {
	host, port, _ := net.SplitHostPort(master.Addr)
	return redistest.StartWith(t, fmt.Sprintf("sentinel monitor main %s %s 1\n", host, port), "--sentinel").Addr
}
