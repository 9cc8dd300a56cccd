package main

import (
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/memory"
)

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
