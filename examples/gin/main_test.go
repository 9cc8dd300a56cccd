package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"
)

func TestTenCodesADay(t *testing.T) {
	server := miniredis.RunT(t)
	now := time.Date(2026, 1, 15, 1, 0, 0, 0, time.UTC) // 09:00 in Shanghai
	server.SetTime(now)
	advance := func(d time.Duration) { // FastForward moves only TTLs, and SetTime only the date
		now = now.Add(d)
		server.SetTime(now)
		server.FastForward(d)
	}
	pool := &redis.Pool{MaxIdle: 2, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", server.Addr()) }}
	defer pool.Close()

	var sent []string
	router, err := newRouter(pool, []byte(strings.Repeat("s", 32)), func(_ context.Context, _, digits string) error {
		sent = append(sent, digits)
		return nil
	})
	require.NoError(t, err)
	post := func(path, code string) int {
		form := url.Values{"phone": {"135 1234 5678"}, "code": {code}}
		r, w := httptest.NewRequest("POST", path, strings.NewReader(form.Encode())), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.AddCookie(&http.Cookie{Name: "session", Value: "test"})
		router.ServeHTTP(w, r)
		return w.Code
	}

	require.Equal(t, 200, post("/sms/send", ""))
	require.Equal(t, 429, post("/sms/send", ""))
	require.Equal(t, 200, post("/sms/verify", sent[0]))
	require.Equal(t, 400, post("/sms/verify", sent[0])) // a code works once
	for range 15 {
		advance(time.Minute)
		post("/sms/send", "")
	}
	require.Len(t, sent, 10)

	advance(15 * time.Hour) // past midnight in Shanghai
	require.Equal(t, 200, post("/sms/send", ""))
}
