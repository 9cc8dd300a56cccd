package main

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/memory"
)

func TestCrawlersAndPlansAreHeldToTheirLimits(t *testing.T) {
	server, err := embedded.StartAt(time.Date(2026, 1, 15, 23, 0, 0, 0, time.UTC))
	require.NoError(t, err)
	defer server.Close()
	handler, err := newHandler(server.Pool())
	require.NoError(t, err)
	burst := func(ip, key string) map[int]int {
		statuses := map[int]int{}
		for range 30 {
			r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			r.RemoteAddr = ip + ":1234"
			r.Header.Set("X-API-Key", key)
			handler.ServeHTTP(w, r)
			statuses[w.Code]++
		}
		return statuses
	}

	assert.Equal(t, map[int]int{200: 5, 429: 25}, burst("192.0.2.1", ""))
	assert.Equal(t, map[int]int{401: 5, 429: 25}, burst("192.0.2.2", "made-up"))
	assert.Equal(t, map[int]int{200: 20, 429: 10}, burst("192.0.2.1", "demo-free"))
	assert.Equal(t, map[int]int{200: 30}, burst("192.0.2.1", "demo-paid"))

	server.Advance(time.Second)
	assert.Equal(t, map[int]int{200: 5, 429: 25}, burst("192.0.2.1", ""))
	assert.Equal(t, map[int]int{429: 30}, burst("192.0.2.3", "demo-free"))
	server.Advance(time.Hour)
	assert.Equal(t, map[int]int{200: 20, 429: 10}, burst("192.0.2.3", "demo-free"))

	require.NoError(t, server.Close())
	began := time.Now() // the fallback is on the real clock
	statuses := burst("192.0.2.1", "")
	assert.InDelta(t, 5, statuses[200], 5*time.Since(began).Truncate(time.Second).Seconds())
	assert.Equal(t, 30, statuses[200]+statuses[429])
	assert.Equal(t, map[int]int{503: 30}, burst("192.0.2.1", "demo-paid"))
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
