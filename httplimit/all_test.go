package httplimit_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

// The tests in this file use the memory store, so that synctest controls the clock.

func build(t *testing.T, pool limiter.Pool, name string, policy ...limiter.Rule) *limiter.Limiter {
	l, err := limiter.New(pool, name, policy)
	require.NoError(t, err)
	return l
}

func all(reqs ...limiter.Request) func(http.Handler) http.Handler {
	return httplimit.MiddlewareAll(func(*http.Request) ([]limiter.Request, error) { return reqs, nil })
}

// answer sends a request, and returns the status, then the limit, what remains, the reset in
// seconds from now, and Retry-After.
func answer(t *testing.T, handler http.Handler) []any {
	w := serve(t.Context(), handler)
	reset := w.Header().Get("X-RateLimit-Reset")
	if unix, err := strconv.ParseInt(reset, 10, 64); err == nil {
		reset = strconv.FormatInt(unix-time.Now().Unix(), 10)
	}
	return []any{w.Code, w.Header().Get("X-RateLimit-Limit"), w.Header().Get("X-RateLimit-Remaining"), reset, w.Header().Get("Retry-After")}
}

func TestTheHeadersDescribeTheFirstRequestAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := memory.NewPool()
		tenant := build(t, pool, "tenant", limiter.Window(100, 24*time.Hour), limiter.Window(6, time.Minute))
		global := build(t, pool, "global", limiter.Window(2, time.Hour))
		costs := func(n int) http.Handler { return all(tenant.For("acme").Cost(n), global.For("all"))(noContent) }

		assert.Equal(t, []any{204, "6", "4", "60", ""}, answer(t, costs(2)))
		assert.Equal(t, []any{429, "6", "4", "60", "60"}, answer(t, costs(5)), "the tenant refuses")
		assert.Equal(t, []any{204, "6", "3", "60", ""}, answer(t, costs(1)), "the global limit was not charged")
		assert.Equal(t, []any{429, "6", "3", "60", "3600"}, answer(t, costs(1)), "the global limit refuses")
		assert.Equal(t, []any{429, "6", "3", "60", "3600"}, answer(t, costs(5)), "both refuse")
	})
}

func TestOneLimiterCanBeAskedAboutTwoSubjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := build(t, memory.NewPool(), "api", limiter.Window(5, time.Minute))
		handler := all(l.For("user"), l.For("team").Cost(4))(noContent)
		assert.Equal(t, []any{204, "5", "4", "60", ""}, answer(t, handler))
		assert.Equal(t, []any{429, "5", "4", "60", "60"}, answer(t, handler))
	})
}

func TestAFirstRequestWithNoEnforcedLimitHasNoHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, rule := range []limiter.Rule{limiter.Unlimited(), limiter.Cooldown(time.Minute).Shadow(), limiter.Blocklist()} {
			pool := memory.NewPool()
			handler := all(build(t, pool, "tenant", rule).For("acme"), build(t, pool, "global", limiter.Window(1, time.Hour)).For("all"))(noContent)
			assert.Equal(t, []any{204, "", "", "", ""}, answer(t, handler))
			assert.Equal(t, []any{429, "", "", "", "3600"}, answer(t, handler))
		}
	})
}

func TestNoRequestsMeansExempt(t *testing.T) {
	assert.Equal(t, []any{204, "", "", "", ""}, answer(t, all()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, decided := httplimit.ResultFrom(r.Context())
		assert.False(t, decided)
		noContent(w, r)
	}))))
}

func TestAFunctionsErrorIsTreatedAsAKeyFuncs(t *testing.T) {
	l := build(t, memory.NewPool(), "api", limiter.Window(1, time.Hour))
	errAnonymous := errors.New("not signed in")
	failing := func(*http.Request) ([]limiter.Request, error) { return []limiter.Request{l.For("acme")}, errAnonymous }

	assert.Equal(t, 400, serve(t.Context(), httplimit.MiddlewareAll(failing)(noContent)).Code)
	assert.Equal(t, 400, serve(t.Context(), all(l.For("acme"), limiter.Request{})(noContent)).Code)
	assert.Equal(t, 500, serve(t.Context(), httplimit.MiddlewareAll(nil)(noContent)).Code)
	var got error
	serve(t.Context(), httplimit.MiddlewareAll(failing, httplimit.WithError(func(_ http.ResponseWriter, _ *http.Request, err error) {
		got = err
	}))(noContent))
	assert.ErrorIs(t, got, errAnonymous)
	assert.ErrorIs(t, got, limiter.ErrInvalid)
	assert.Equal(t, 204, serve(t.Context(), all(l.For("acme"))(noContent)).Code, "no error was charged")
}

func TestSlotsAreHeldUntilTheHandlerEnds(t *testing.T) {
	for name, limit := range map[string]func(*limiter.Limiter) func(http.Handler) http.Handler{
		"Middleware": func(l *limiter.Limiter) func(http.Handler) http.Handler {
			return httplimit.Middleware(l, httplimit.ByIP())
		},
		"MiddlewareAll": func(l *limiter.Limiter) func(http.Handler) http.Handler { return all(l.For("a"), l.For("b")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			middleware := limit(build(t, memory.NewPool(), "api", limiter.Concurrent(1, time.Second), limiter.Window(4, time.Hour)))
			other := func() int { return serve(t.Context(), middleware(noContent)).Code }

			ctx, hangUp := context.WithCancel(t.Context())
			serve(ctx, middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				hangUp()
				assert.Error(t, r.Context().Err())
				time.Sleep(time.Minute)
				assert.Equal(t, 429, other(), "%s, many leases after the client hung up", name)
			})))
			assert.Equal(t, 204, other(), name)

			assert.PanicsWithValue(t, http.ErrAbortHandler, func() {
				serve(t.Context(), middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })))
			})
			assert.Equal(t, 204, other(), "%s, after a panic", name)
			assert.Equal(t, 429, other(), "%s gives back only the slots", name)
		})
	}
}

func TestWithCostIsAnErrorThatNamesTheRemedy(t *testing.T) {
	l := build(t, memory.NewPool(), "api", limiter.Window(1, time.Minute))
	requests := func(*http.Request) ([]limiter.Request, error) { return []limiter.Request{l.For("ada")}, nil }
	w := serve(t.Context(), httplimit.MiddlewareAll(requests, costing(5))(noContent))
	assert.Equal(t, 500, w.Code)
	assert.Contains(t, w.Body.String(), ".Cost(n)")
	assert.Equal(t, 204, serve(t.Context(), httplimit.MiddlewareAll(requests, httplimit.WithCost(nil))(noContent)).Code, "nothing was charged")
}
