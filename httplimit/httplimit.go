// Package httplimit puts a [limiter.Limiter] in front of a net/http handler.
package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/limiter/limiter"
)

// An Option configures [Middleware]. One made from a nil function changes nothing.
type Option func(*gate)

// WithCost charges f's answer for each request, in place of 1. An answer below
// 1 is [limiter.ErrInvalid], and one above a limit is [limiter.ErrNever].
func WithCost(f func(*http.Request) int) Option {
	return func(g *gate) { g.cost = f }
}

// WithRefusal has f answer refused requests, in place of a plain 429. The
// headers of [SetHeaders] are already set, but the status is f's to write.
func WithRefusal(f func(http.ResponseWriter, *http.Request, limiter.Result)) Option {
	return func(g *gate) { g.refuse = f }
}

// WithError has f answer the requests that got no decision. By default they get
// a status and its name, and nothing is logged:
//
//	400  no key, or [limiter.ErrInvalid]
//	429  [limiter.ErrNever], with no Retry-After
//	503  [limiter.ErrUnavailable]
//	500  anything else, such as a rule's error or the request's own cancellation
func WithError(f func(http.ResponseWriter, *http.Request, error)) Option {
	return func(g *gate) { g.fail = f }
}

type gate struct {
	limiter *limiter.Limiter
	key     KeyFunc
	cost    func(*http.Request) int
	refuse  func(http.ResponseWriter, *http.Request, limiter.Result)
	fail    func(http.ResponseWriter, *http.Request, error)
}

// Middleware charges each request to its key, sets the headers of [SetHeaders],
// and calls the handler only if l admits it. To keep serving while Redis is
// down, make l with [limiter.WithFailOpen].
//
// Stacked middlewares are separate decisions: the outer one is charged even if
// the inner refuses, and the headers are those of the one with the least left.
// For all or nothing, call [limiter.AllowAll] and SetHeaders.
func Middleware(l *limiter.Limiter, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	g := &gate{limiter: l, key: key}
	for _, opt := range opts {
		if opt != nil {
			opt(g)
		}
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			res, err := g.decide(r)
			outer, unset := strconv.Atoi(w.Header().Get("X-RateLimit-Remaining"))
			if unset != nil || !res.Allowed || res.Remaining < outer {
				SetHeaders(w.Header(), res)
			}
			switch {
			case res.Allowed:
				next.ServeHTTP(w, r)
			case err == nil && g.refuse != nil:
				g.refuse(w, r, res)
			case err != nil && g.fail != nil:
				g.fail(w, r, err)
			default:
				code := status(err)
				http.Error(w, http.StatusText(code), code)
			}
		})
	}
}

func (g *gate) decide(r *http.Request) (limiter.Result, error) {
	if g.limiter == nil || g.key == nil {
		return limiter.Result{}, errors.New("httplimit: the limiter or the key function is nil")
	}
	subject, err := g.key(r)
	if err != nil {
		return limiter.Result{}, fmt.Errorf("%w: %w", limiter.ErrInvalid, err)
	}
	cost := 1
	if g.cost != nil {
		cost = g.cost(r)
	}
	return g.limiter.AllowN(r.Context(), subject, cost)
}

// status returns the default answer to an error or, with none, to a refusal.
func status(err error) int {
	switch {
	case errors.Is(err, limiter.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, limiter.ErrInvalid):
		return http.StatusBadRequest
	case err == nil || errors.Is(err, limiter.ErrNever):
		return http.StatusTooManyRequests
	}
	return http.StatusInternalServerError
}

// SetHeaders describes the result's deciding rule:
//
//	X-RateLimit-Limit      its Limit
//	X-RateLimit-Remaining  its Remaining
//	X-RateLimit-Reset      the Unix time when Remaining next grows or, on a refusal, when to retry
//	Retry-After            on a refusal only, the wait in seconds
//
// Times are rounded up, so that a client who obeys them is not early. A result
// with no deciding rule, such as a degraded one, sets nothing.
func SetHeaders(h http.Header, res limiter.Result) {
	if h == nil || res.Limit == 0 && res.RetryAfter <= 0 {
		return
	}
	const roundUp = time.Second - 1
	reset := time.Now().Add(max(res.RefillAfter, res.RetryAfter))
	h.Set("X-RateLimit-Limit", strconv.Itoa(res.Limit))
	h.Set("X-RateLimit-Remaining", strconv.Itoa(res.Remaining))
	h.Set("X-RateLimit-Reset", strconv.FormatInt(reset.Add(roundUp).Unix(), 10))
	if !res.Allowed && res.RetryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(int64((res.RetryAfter-1)/time.Second+1), 10))
	}
}
