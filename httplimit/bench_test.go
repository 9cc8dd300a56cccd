package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

// A statusWriter is a ResponseWriter that costs almost nothing.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header         { return w.header }
func (w *statusWriter) WriteHeader(status int)      { w.status = status }
func (w *statusWriter) Write(b []byte) (int, error) { return len(b), nil }

// BenchmarkMiddleware runs on memory, so that no round trip hides the middleware's own cost.
func BenchmarkMiddleware(b *testing.B) {
	limiterWith := func(policy ...limiter.Rule) *limiter.Limiter {
		l, err := limiter.New(memory.NewPool(), "api", policy)
		require.NoError(b, err)
		return l
	}
	roomy := limiter.Window(1e12, time.Hour)
	l, spent := limiterWith(roomy), limiterWith(limiter.Cooldown(time.Hour))
	_, err := spent.Allow(b.Context(), "203.0.113.7")
	require.NoError(b, err)
	var proxies []netip.Prefix
	for i := range 100 {
		proxies = append(proxies, netip.MustParsePrefix(fmt.Sprintf("10.%d.0.0/16", 99-i)))
	}
	proxy := proxies[len(proxies)-1]
	sixteen := httplimit.MiddlewareAll(func(*http.Request) (all []limiter.Request, _ error) {
		for i := range 16 {
			all = append(all, l.For("abcdefghijklmnop"[i:i+1]))
		}
		return all, nil
	})

	for _, c := range []struct {
		name       string
		middleware func(http.Handler) http.Handler
		peer       string
		header     http.Header
		status     int
	}{
		{"IPv4", httplimit.Middleware(l, httplimit.ByIP()), "203.0.113.7:50000", nil, 200},
		{"IPv6", httplimit.Middleware(l, httplimit.ByIP()), "[2001:db8:1:2::7]:50000", nil, 200},
		{"refused", httplimit.Middleware(spent, httplimit.ByIP()), "203.0.113.7:50000", nil, 429},
		{"with a slot", httplimit.Middleware(limiterWith(roomy, limiter.Concurrent(5, time.Hour)), httplimit.ByIP()), "203.0.113.7:50000", nil, 200},
		{"WithWait", httplimit.Middleware(l, httplimit.ByIP(), httplimit.WithWait(time.Second)), "203.0.113.7:50000", nil, 200},
		{"one proxy", httplimit.Middleware(l, httplimit.ByIP(proxy)), "10.0.0.1:50000", http.Header{"X-Forwarded-For": {"203.0.113.7"}}, 200},
		{"100 networks and 10,000 hops", httplimit.Middleware(l, httplimit.ByIP(proxies...)), "10.0.0.1:50000",
			http.Header{"X-Forwarded-For": {strings.Repeat("10.0.0.2, ", 10_000)}}, 200},
		{"Forwarded", httplimit.Middleware(l, httplimit.ByIPHeader("Forwarded", proxy)), "10.0.0.1:50000",
			http.Header{"Forwarded": {`for="[2001:db8::7]:4711";proto=https, for=10.0.0.2`}}, 200},
		{"CF-Connecting-IP", httplimit.Middleware(l, httplimit.ByIPHeader("CF-Connecting-IP", proxy)), "10.0.0.1:50000",
			http.Header{"Cf-Connecting-Ip": {"203.0.113.7"}}, 200},
		{"API key", httplimit.Middleware(l, httplimit.ByHeader("X-API-Key")), "", http.Header{"X-Api-Key": {"0123456789abcdef"}}, 200},
		{"token of 8 KB", httplimit.Middleware(l, httplimit.ByHeader("Authorization")), "",
			http.Header{"Authorization": {"Bearer " + strings.Repeat("t", 8192)}}, 200},
		{"16 requests", sixteen, "", nil, 200},
	} {
		b.Run(c.name, func(b *testing.B) {
			handler := c.middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
			r, w := httptest.NewRequest(http.MethodGet, "/", nil), &statusWriter{header: http.Header{}}
			r.RemoteAddr, r.Header = c.peer, c.header
			b.ReportAllocs()
			for b.Loop() {
				clear(w.header)
				handler.ServeHTTP(w, r)
				if w.status != c.status {
					b.Fatal(w.status)
				}
			}
		})
	}
}
