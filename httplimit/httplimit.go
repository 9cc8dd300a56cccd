// Package httplimit puts one [limiter.Limiter], or several in one decision, in
// front of a net/http handler.
package httplimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/hooks"
)

// Middleware charges each request to its key, sets the headers of [SetHeaders],
// and calls the handler only if l admits it. It holds [limiter.Concurrent] slots
// until the handler returns or panics, even after the client has disconnected.
// To keep serving while Redis is down, make l with [limiter.WithFallback] or
// [limiter.WithFailOpen].
//
// Stacked middlewares are separate decisions: the outer one is charged even if
// the inner refuses, and the headers are those of the one with the lowest Remaining.
// For all or nothing, use [MiddlewareAll].
func Middleware(l *limiter.Limiter, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	o := collect(opts)
	return o.middleware(func(r *http.Request) ([]limiter.Request, error) {
		if l == nil || key == nil {
			return nil, errors.New("httplimit: the limiter or the key function is nil")
		}
		subject, err := key(r)
		if err != nil {
			return nil, invalid(err)
		}
		req := l.For(subject)
		if o.cost != nil {
			req = req.Cost(o.cost(r))
		}
		return []limiter.Request{req}, nil
	})
}

// MiddlewareAll is [Middleware] for several limiters. It passes f's requests to
// one [limiter.AllowAll], so a refusal by any of them charges none. If f returns
// no requests, the HTTP request is exempt. Its error is treated as a [KeyFunc]'s.
//
// The X-RateLimit headers describe the first request alone, and are absent if
// that has no enforced limit. Put the client's own limit first, and it never
// sees a global one. Retry-After is the wait for the whole decision.
func MiddlewareAll(f func(*http.Request) ([]limiter.Request, error), opts ...Option) func(http.Handler) http.Handler {
	o := collect(opts)
	return o.middleware(func(r *http.Request) ([]limiter.Request, error) {
		if f == nil {
			return nil, errors.New("httplimit: the function given to MiddlewareAll is nil")
		}
		if o.cost != nil {
			return nil, errCostForAll
		}
		reqs, err := f(r)
		if err != nil {
			return nil, invalid(err)
		}
		return reqs, nil
	})
}

// A setupError is a mistake in the program that shows only when a request comes. The
// default answer has its text, so that must quote nothing of the request.
type setupError string

func (e setupError) Error() string { return string(e) }

const errCostForAll = setupError("httplimit: MiddlewareAll cannot use WithCost. Give each request its cost with Cost, as in l.For(key).Cost(n)")

// invalid blames the request for the error of a key function, unless the program is to blame.
func invalid(err error) error {
	if errors.As(err, new(setupError)) {
		return err
	}
	return fmt.Errorf("%w: %w", limiter.ErrInvalid, err)
}

func (o options) middleware(requests func(*http.Request) ([]limiter.Request, error)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var reqs []limiter.Request
			var err error
			if !o.skips(r) {
				reqs, err = requests(r)
			}
			var res *limiter.Result
			if len(reqs) > 0 {
				res, err = o.askAndSetHeaders(r.Context(), w.Header(), reqs)
			}
			switch {
			case err != nil && o.fail != nil:
				o.fail(w, r, err)
			case err != nil:
				writeError(w, r, err)
			case len(reqs) == 0:
				next.ServeHTTP(w, r)
			case res.Allowed:
				serveAdmitted(next, w, r, res)
			case o.refuse != nil:
				o.refuse(w, r, *res)
			default:
				writeStatus(w, http.StatusTooManyRequests)
			}
		})
	}
}

// askAndSetHeaders makes the decision, and describes it in h.
func (o options) askAndSetHeaders(ctx context.Context, h http.Header, reqs []limiter.Request) (*limiter.Result, error) {
	res, err := o.ask(ctx, reqs)
	if err != nil {
		return nil, err
	}
	if first := hooks.FirstRequest(&res).(*limiter.Status); isTighter(*first, h) {
		setRateLimit(h, *first)
	}
	setRetryAfter(h, res)
	return &res, nil
}

func (o options) ask(ctx context.Context, reqs []limiter.Request) (limiter.Result, error) {
	if o.wait <= 0 {
		return limiter.AllowAll(ctx, reqs...)
	}
	res, err := hooks.WaitAtMost(ctx, o.wait, reqs)
	return res.(limiter.Result), err
}

// serveAdmitted calls next with res in the context, and holds the slots meanwhile.
func serveAdmitted(next http.Handler, w http.ResponseWriter, r *http.Request, res *limiter.Result) {
	ctx := r.Context()
	release := res.Hold(context.WithoutCancel(ctx))
	defer release()

	inner := r.WithContext(context.WithValue(ctx, resultKey{}, res))
	defer func() {
		// inner is a copy. Outer middleware reads the matched route and the parsed
		// form from r, and the server finds the uploaded files to delete there.
		if inner.Pattern != r.Pattern || len(inner.Form) != len(r.Form) || inner.MultipartForm != r.MultipartForm {
			*r = *inner.WithContext(ctx)
		}
	}()
	next.ServeHTTP(w, inner)
}

type resultKey struct{}

// ResultFrom returns the decision that admitted the request whose context is
// ctx, so that the handler can call [limiter.Result.Settle] or
// [limiter.Result.Refund]. With stacked middlewares it is the innermost decision.
// It reports false if none was made, as for an exempt request.
func ResultFrom(ctx context.Context) (limiter.Result, bool) {
	if ctx == nil {
		return limiter.Result{}, false
	}
	if res, ok := ctx.Value(resultKey{}).(*limiter.Result); ok {
		return *res, true
	}
	return limiter.Result{}, false
}
