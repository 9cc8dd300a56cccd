package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/memory"
)

func TestAProviderThatRejectsAllIsCalledTwentyTimesAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		router, err := newRouter(memory.NewPool(), make([]byte, 32), func(context.Context, string, string) error {
			calls++
			return errNotSent
		})
		require.NoError(t, err)
		for range 100 {
			r := httptest.NewRequest("POST", "/sms/send", strings.NewReader("phone=13512345678"))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			router.ServeHTTP(httptest.NewRecorder(), r)
			time.Sleep(5 * time.Second)
		}
		require.Equal(t, 20, calls)
	})
}
