package main

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

func TestTheFourthRequestWaitsAMinute(t *testing.T) {
	server := miniredis.RunT(t)
	pool, err := limiter.NewPool("redis://" + server.Addr())
	require.NoError(t, err)
	defer pool.Close()
	handler, err := newHandler(pool)
	require.NoError(t, err)
	get := func() int {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		return w.Code
	}

	require.Equal(t, []int{200, 200, 200, 429}, []int{get(), get(), get(), get()})
	server.FastForward(time.Minute)
	require.Equal(t, 200, get())
}
