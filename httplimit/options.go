package httplimit

import (
	"net/http"
	"slices"
	"time"

	"github.com/limiter/limiter"
)

// An Option configures [Middleware] or [MiddlewareAll]. One made from a nil
// function selects the default.
type Option func(*options)

type options struct {
	skip   []func(*http.Request) bool
	cost   func(*http.Request) int
	wait   time.Duration
	refuse func(http.ResponseWriter, *http.Request, limiter.Result)
	fail   func(http.ResponseWriter, *http.Request, error)
}

func collect(opts []Option) options {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// WithSkip exempts the requests for which f returns true, such as health checks.
// They reach the handler with no key, no decision and no headers. With several, any one exempts.
func WithSkip(f func(*http.Request) bool) Option {
	return func(o *options) {
		if f == nil {
			o.skip = nil
			return
		}
		o.skip = append(o.skip, f)
	}
}

func (o options) skips(r *http.Request) bool {
	return slices.ContainsFunc(o.skip, func(skip func(*http.Request) bool) bool { return skip(r) })
}

// WithCost charges f's answer for each request, in place of 1. An answer below
// 1 is [limiter.ErrInvalid], and one above a limit is [limiter.ErrNever].
// It is only for [Middleware]. [MiddlewareAll] takes costs from [limiter.Request.Cost].
func WithCost(f func(*http.Request) int) Option {
	return func(o *options) { o.cost = f }
}

// WithWait delays a request that would be admitted within d, in place of refusing it.
// Requests wait in order of arrival, as in [limiter.WaitAll]. One that would wait for longer
// is refused as usual, at once if that is known. A d of 0 or less delays none.
//
// The request's own deadline takes the place of d, if it is sooner. d bounds
// only the waiting: a call to Redis has the limiter's timeout. Observers get the Op "wait".
func WithWait(d time.Duration) Option {
	return func(o *options) { o.wait = d }
}

// WithRefusal has f answer refused requests, in place of a plain 429. The
// headers of [SetHeaders] are already set, and f must write the status.
func WithRefusal(f func(http.ResponseWriter, *http.Request, limiter.Result)) Option {
	return func(o *options) { o.refuse = f }
}

// WithError has f answer the requests that got no decision. By default they get
// a status and its name, which no cache may store, and nothing is logged:
//
//	400  no key, or [limiter.ErrInvalid]
//	429  [limiter.ErrNever], with no Retry-After
//	499  the client cancelled the request
//	503  [limiter.ErrUnavailable]
//	500  anything else, such as a rule's error or the request's own deadline
//
// After a mistake in the set-up, such as a proxy that [ByIP] was not given, the 500 has the remedy.
func WithError(f func(http.ResponseWriter, *http.Request, error)) Option {
	return func(o *options) { o.fail = f }
}
