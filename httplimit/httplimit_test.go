package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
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

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func serve(ctx context.Context, handler http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return w
}

// get sends a request through the middleware, to a handler that answers 204.
func get(l *limiter.Limiter, key httplimit.KeyFunc, opts ...httplimit.Option) *httptest.ResponseRecorder {
	return serve(context.Background(), httplimit.Middleware(l, key, opts...)(noContent))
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

func TestOnlyTheClientsOwnCancellationIs499(t *testing.T) {
	_, l := start(t, limiter.Window(3, time.Minute))
	_, broken := start(t, limiter.RuleFunc(func(context.Context, string, time.Time) (limiter.Limit, error) {
		return limiter.Limit{}, context.Canceled
	}))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	lookUp := func(r *http.Request) (string, error) { return "", r.Context().Err() }

	for name, c := range map[string]struct {
		ctx  context.Context
		l    *limiter.Limiter
		key  httplimit.KeyFunc
		want string
	}{
		"before the decision":   {cancelled, l, httplimit.ByIP(), "499 Client Closed Request"},
		"in the key function":   {cancelled, l, lookUp, "499 Client Closed Request"},
		"with no key anyway":    {cancelled, l, httplimit.ByHeader("X-Api-Key"), "400 Bad Request"},
		"the server's deadline": {expired, l, httplimit.ByIP(), "500 Internal Server Error"},
		"a rule's own context":  {t.Context(), broken, httplimit.ByIP(), "500 Internal Server Error"},
	} {
		w := serve(c.ctx, httplimit.Middleware(c.l, c.key)(noContent))
		assert.Equal(t, c.want+"\n", fmt.Sprint(w.Code, " ", w.Body), name)
	}
	assert.Equal(t, "2", get(l, httplimit.ByIP()).Header().Get("X-RateLimit-Remaining"), "none was charged")
}

func TestASkippedRequestNeedsNoKeyAndIsNotCharged(t *testing.T) {
	_, l := start(t, limiter.Window(1, time.Minute))
	skip := func(skipped bool) httplimit.Option {
		return httplimit.WithSkip(func(*http.Request) bool { return skipped })
	}
	for _, key := range []httplimit.KeyFunc{httplimit.ByIP(), httplimit.ByHeader("X-Api-Key")} {
		w := get(l, key, skip(true))
		assert.Equal(t, 204, w.Code)
		assert.Empty(t, w.Header())
	}
	assert.Equal(t, 204, get(l, httplimit.ByIP(), skip(false)).Code)
	assert.Equal(t, 429, get(l, httplimit.ByIP(), httplimit.WithSkip(nil)).Code)
	assert.Equal(t, 204, get(l, httplimit.ByIP(), skip(true)).Code)
}

func TestTheHandlerCanRefundTheInnermostDecision(t *testing.T) {
	_, outer := start(t, limiter.Window(9, time.Minute))
	_, inner := start(t, limiter.Window(1, time.Minute))
	var handler http.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		res, ok := httplimit.ResultFrom(r.Context())
		assert.True(t, ok)
		assert.NoError(t, res.Refund(r.Context()))
	})
	handler = httplimit.Middleware(outer, httplimit.ByIP(), httplimit.WithSkip(func(*http.Request) bool { return true }))(handler)
	handler = httplimit.Middleware(inner, httplimit.ByIP())(handler)
	handler = httplimit.Middleware(outer, httplimit.ByIP())(handler)
	for range 3 {
		assert.Equal(t, 200, serve(t.Context(), handler).Code)
	}
	assert.Equal(t, "5", get(outer, httplimit.ByIP()).Header().Get("X-RateLimit-Remaining"))

	for _, ctx := range []context.Context{t.Context(), nil} {
		_, ok := httplimit.ResultFrom(ctx)
		assert.False(t, ok)
	}
}

func TestOuterMiddlewareSeesTheRouteAndTheForm(t *testing.T) {
	_, l := start(t, limiter.Window(9, time.Minute))
	through := func(handler http.Handler, r *http.Request) *http.Request {
		httplimit.Middleware(l, httplimit.ByIP())(handler).ServeHTTP(httptest.NewRecorder(), r)
		_, leaked := httplimit.ResultFrom(r.Context())
		assert.False(t, leaked)
		return r
	}

	mux := http.NewServeMux()
	mux.Handle("GET /users/{id}", noContent)
	r := through(mux, httptest.NewRequest(http.MethodGet, "/users/7", nil))
	assert.Equal(t, "GET /users/{id}", r.Pattern)
	assert.Equal(t, "7", r.PathValue("id"))

	parse := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseMultipartForm(0) })
	assert.Equal(t, "ada", through(parse, httptest.NewRequest(http.MethodGet, "/?name=ada", nil)).Form.Get("name"))

	upload := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(
		"--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ndata\r\n--b--\r\n"))
	upload.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	require.NotNil(t, through(parse, upload).MultipartForm, "the server could not delete the temporary file")
	assert.NoError(t, upload.MultipartForm.RemoveAll())
}

func TestNoCacheMayStoreTheMiddlewaresOwnAnswers(t *testing.T) {
	server, l := start(t, limiter.Cooldown(time.Minute))
	cacheable := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60")
		w.Header().Set("CDN-Cache-Control", "max-age=600")
		httplimit.Middleware(l, httplimit.ByIP())(noContent).ServeHTTP(w, r)
	})
	caching := func() []any {
		w := serve(t.Context(), cacheable)
		return []any{w.Code, w.Header().Values("Cache-Control"), w.Header().Get("CDN-Cache-Control")}
	}
	assert.Equal(t, []any{204, []string{"public, max-age=60"}, "max-age=600"}, caching())
	assert.Equal(t, []any{429, []string{"no-store"}, ""}, caching())
	require.NoError(t, server.Close())
	assert.Equal(t, []any{503, []string{"no-store"}, ""}, caching())
}

func TestAnyOfSeveralSkipsExempts(t *testing.T) {
	skip := func(answer bool) httplimit.Option {
		return httplimit.WithSkip(func(*http.Request) bool { return answer })
	}
	assert.Equal(t, 204, get(nil, nil, skip(true), skip(false)).Code)
	assert.Equal(t, 204, get(nil, nil, skip(false), skip(true)).Code)
	assert.Equal(t, 500, get(nil, nil, skip(true), httplimit.WithSkip(nil)).Code)
}

func TestAddingToOneRateLimitHeaderLeavesTheOthers(t *testing.T) {
	h := http.Header{}
	httplimit.SetHeaders(h, limiter.Result{Allowed: true, Status: limiter.Status{Limit: 5, Remaining: 4}})
	reset := h.Get("X-RateLimit-Reset")
	h.Add("X-RateLimit-Limit", "50")
	h.Add("X-RateLimit-Remaining", "40")
	assert.Equal(t, http.Header{"X-Ratelimit-Limit": {"5", "50"}, "X-Ratelimit-Remaining": {"4", "40"}, "X-Ratelimit-Reset": {reset}}, h)
}
