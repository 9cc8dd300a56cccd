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
)

func TestAnAddressHasThreeVotesEachDay(t *testing.T) {
	server, err := embedded.StartAt(time.Date(2026, 1, 15, 15, 59, 0, 0, time.UTC)) // 23:59 in Shanghai
	require.NoError(t, err)
	defer server.Close()
	poll, err := newPoll(server.Pool())
	require.NoError(t, err)
	vote := func(ip, choice string) string {
		r, w := httptest.NewRequest(http.MethodPost, "/vote/"+choice, nil), httptest.NewRecorder()
		r.RemoteAddr = ip + ":1234"
		poll.ServeHTTP(w, r)
		return w.Body.String()
	}

	assert.Contains(t, vote("192.0.2.1", "milk"), "not found")
	assert.Equal(t, "tea: 1\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "tea: 2\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "coffee: 1\n", vote("192.0.2.1", "coffee"))
	assert.Equal(t, "Too Many Requests\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "tea: 3\n", vote("192.0.2.2", "tea"))
	server.Advance(time.Minute)
	assert.Equal(t, "tea: 4\n", vote("192.0.2.1", "tea"))
}

func TestAReverseProxyMustBeNamed(t *testing.T) {
	answer := func(proxies ...netip.Prefix) *httptest.ResponseRecorder {
		server, err := embedded.StartAt(time.Now())
		require.NoError(t, err)
		defer server.Close()
		handler, err := newPoll(server.Pool(), proxies...)
		require.NoError(t, err)
		r, w := httptest.NewRequest("POST", "/vote/tea", nil), httptest.NewRecorder()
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
