package main

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/memory"
)

func TestMetricsCountOutcomesAndNameNoSubject(t *testing.T) {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	defer server.Close()
	handler, err := newHandler(server.Pool())
	require.NoError(t, err)
	get := func(path string) string {
		r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		r.RemoteAddr = "203.0.113.7:1234"
		handler.ServeHTTP(w, r)
		return w.Body.String()
	}
	for range 7 {
		get("/")
	}
	require.NoError(t, server.Close())
	get("/")

	metrics := get("/metrics")
	for _, line := range []string{
		`limiter_operations_total{limiter="pages",op="allow",outcome="ok"} 5`,
		`limiter_operations_total{limiter="pages",op="allow",outcome="refused"} 2`,
		`limiter_operations_total{limiter="pages",op="allow",outcome="degraded"} 1`,
		`limiter_rule_refusals_total{limiter="pages",rule="window",shadow="false"} 2`,
		`limiter_rule_refusals_total{limiter="pages",rule="tighter",shadow="true"} 5`,
		`limiter_duration_seconds_count{limiter="pages",op="allow"} 8`,
	} {
		assert.Contains(t, metrics, line+"\n")
	}
	assert.NotContains(t, metrics, "203.0.113.7")
}

func TestOnlyTheLimiterThatRefusedCountsTheRefusal(t *testing.T) {
	registry, pool := prometheus.NewRegistry(), memory.NewPool()
	observe := limiter.WithObserver(observer(registry))
	user, err := limiter.New(pool, "user", limiter.Policy{limiter.Window(1, time.Hour)}, observe)
	require.NoError(t, err)
	global, err := limiter.New(pool, "global", limiter.Policy{limiter.Window(9, time.Hour), limiter.Window(1, time.Hour).Shadow()}, observe)
	require.NoError(t, err)
	for range 3 {
		_, err := limiter.AllowAll(t.Context(), user.For("alice"), global.For("all"))
		require.NoError(t, err)
	}

	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(t, w.Body.String(), `{limiter="user",op="allow",outcome="refused"} 2`)
	assert.Contains(t, w.Body.String(), `{limiter="global",op="allow",outcome="skipped"} 2`)
	assert.NotContains(t, w.Body.String(), `{limiter="global",op="allow",outcome="refused"}`)
}

func TestAReverseProxyMustBeNamed(t *testing.T) {
	answer := func(proxies ...netip.Prefix) *httptest.ResponseRecorder {
		handler, err := newHandler(memory.NewPool(), proxies...)
		require.NoError(t, err)
		r, w := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
		r.RemoteAddr = "127.0.0.1:1234"
		r.Header.Set("X-Forwarded-For", "203.0.113.7")
		handler.ServeHTTP(w, r)
		return w
	}
	unnamed := answer()
	require.Equal(t, 500, unnamed.Code)
	require.Contains(t, unnamed.Body.String(), "ByIP")
	require.Equal(t, 200, answer(netip.MustParsePrefix("127.0.0.0/8")).Code)
}
