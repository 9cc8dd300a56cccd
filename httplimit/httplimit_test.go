package httplimit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/httplimit"
)

func start(t *testing.T, rule limiter.Rule, opts ...limiter.Option) (*embedded.Server, *limiter.Limiter) {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	l, err := limiter.New(server.Pool(), "http", limiter.Policy{rule}, opts...)
	require.NoError(t, err)
	return server, l
}

// get sends a request through the middleware, to a handler that answers 204.
func get(l *limiter.Limiter, key httplimit.KeyFunc, opts ...httplimit.Option) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	httplimit.Middleware(l, key, opts...)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNoContent)
	})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}

func costing(n int) httplimit.Option {
	return httplimit.WithCost(func(*http.Request) int { return n })
}

func TestTheHandlerRunsOnlyWhenAdmitted(t *testing.T) {
	server, l := start(t, limiter.Window(3, time.Minute))
	for _, step := range []struct {
		advance          time.Duration
		cost, status     int
		remaining, retry string
	}{
		{0, 2, 204, "1", ""},
		{20800 * time.Millisecond, 2, 429, "1", "40"},
		{0, 1, 204, "0", ""},
		{39199 * time.Millisecond, 1, 429, "0", "1"},
		{time.Millisecond, 1, 204, "2", ""},
	} {
		server.Advance(step.advance)
		w := get(l, httplimit.ByIP(), costing(step.cost))
		assert.Equal(t, step.status, w.Code)
		assert.Equal(t, "3", w.Header().Get("X-RateLimit-Limit"))
		assert.Equal(t, step.remaining, w.Header().Get("X-RateLimit-Remaining"))
		assert.Equal(t, step.retry, w.Header().Get("Retry-After"))
	}
}

func TestHeadersRoundUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // its clock stands on a whole second
		for wait, seconds := range map[time.Duration]int64{time.Millisecond: 1, time.Second: 1, 39200 * time.Millisecond: 40} {
			reset := strconv.FormatInt(time.Now().Unix()+seconds, 10)
			refused, admitted := http.Header{}, http.Header{}
			httplimit.SetHeaders(refused, limiter.Result{Status: limiter.Status{Limit: 1, RetryAfter: wait}})
			httplimit.SetHeaders(admitted, limiter.Result{Allowed: true, Status: limiter.Status{Limit: 1, RefillAfter: wait}})
			assert.Equal(t, strconv.FormatInt(seconds, 10), refused.Get("Retry-After"))
			assert.Equal(t, reset, refused.Get("X-RateLimit-Reset"))
			assert.Equal(t, reset, admitted.Get("X-RateLimit-Reset"))
			assert.Empty(t, admitted.Get("Retry-After"))
		}
	})
}

func TestAnAdmissionWithNoEnforcedRuleHasNoHeaders(t *testing.T) {
	_, exempt := start(t, limiter.Unlimited())
	_, trial := start(t, limiter.Cooldown(time.Hour).Shadow())
	server, degraded := start(t, limiter.Cooldown(time.Hour), limiter.WithFailOpen())
	require.NoError(t, server.Close())
	for _, l := range []*limiter.Limiter{exempt, trial, trial, degraded} {
		w := get(l, httplimit.ByIP())
		assert.Equal(t, 204, w.Code)
		assert.Empty(t, w.Header())
	}
}

func TestEachErrorHasItsStatusAndRevealsNothing(t *testing.T) {
	_, l := start(t, limiter.Window(3, time.Minute))
	_, broken := start(t, limiter.RuleFunc(func(context.Context, string, time.Time) (limiter.Limit, error) {
		return limiter.Limit{}, errors.New("the plans table is gone")
	}))
	server, down := start(t, limiter.Window(3, time.Minute))
	require.NoError(t, server.Close())
	byIP := httplimit.ByIP()

	for name, c := range map[string]struct {
		got  *httptest.ResponseRecorder
		want int
	}{
		"no header":       {get(l, httplimit.ByHeader("X-Api-Key")), 400},
		"an empty key":    {get(l, func(*http.Request) (string, error) { return "", nil }), 400},
		"a cost of 0":     {get(l, byIP, costing(0)), 400},
		"too high a cost": {get(l, byIP, costing(4)), 429},
		"Redis is down":   {get(down, byIP), 503},
		"a rule's error":  {get(broken, byIP), 500},
		"no limiter":      {get(nil, byIP), 500},
		"no key function": {get(l, nil, nil, httplimit.WithError(nil)), 500},
	} {
		assert.Equal(t, c.want, c.got.Code, name)
		assert.Equal(t, http.StatusText(c.want)+"\n", c.got.Body.String(), name)
		assert.Empty(t, c.got.Header().Get("Retry-After"), name)
	}
	assert.Equal(t, "2", get(l, byIP).Header().Get("X-RateLimit-Remaining"), "no error was charged")
}

func TestRefusalsAndErrorsCanBeAnswered(t *testing.T) {
	_, l := start(t, limiter.Cooldown(time.Minute))
	errAnonymous := errors.New("not signed in")
	opts := []httplimit.Option{
		httplimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, res limiter.Result) {
			http.Error(w, res.Rule, http.StatusPaymentRequired)
		}),
		httplimit.WithError(func(w http.ResponseWriter, _ *http.Request, err error) {
			assert.ErrorIs(t, err, errAnonymous)
			assert.ErrorIs(t, err, limiter.ErrInvalid)
			w.WriteHeader(http.StatusUnauthorized)
		}),
	}
	assert.Equal(t, 204, get(l, httplimit.ByIP(), opts...).Code)
	w := get(l, httplimit.ByIP(), opts...)
	assert.Equal(t, 402, w.Code)
	assert.Equal(t, "cooldown\n", w.Body.String())
	assert.Equal(t, "60", w.Header().Get("Retry-After"))
	assert.Equal(t, 401, get(l, func(*http.Request) (string, error) { return "", errAnonymous }, opts...).Code)
}

func TestStackedMiddlewaresReportTheTighterLimit(t *testing.T) {
	for _, limits := range [][]int{{2, 100}, {100, 2}} {
		handler := http.NotFoundHandler()
		for _, n := range limits {
			_, l := start(t, limiter.Window(n, time.Minute))
			handler = httplimit.Middleware(l, httplimit.ByIP())(handler)
		}
		for _, remaining := range []string{"1", "0", "0"} {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			assert.Equal(t, "2", w.Header().Get("X-RateLimit-Limit"))
			assert.Equal(t, remaining, w.Header().Get("X-RateLimit-Remaining"))
		}
	}
}
