package httplimit

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/limiter/limiter"
)

// SetHeaders describes the result's deciding rule:
//
//	X-RateLimit-Limit      its Limit
//	X-RateLimit-Remaining  its Remaining
//	X-RateLimit-Reset      the Unix time when Remaining next grows or, on a refusal, when to retry
//	Retry-After            on a refusal only, the wait in seconds
//
// Times are rounded up, so that a client who obeys them is not early. A result
// with no deciding rule, such as one from [limiter.WithFailOpen], sets nothing.
func SetHeaders(h http.Header, res limiter.Result) {
	if h != nil {
		setRateLimit(h, res.Status)
		setRetryAfter(h, res)
	}
}

// These are spelled as an [http.Header] keeps them, which saves converting them for each request.
const limitHeader, remainingHeader, resetHeader = "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"

func setRateLimit(h http.Header, s limiter.Status) {
	if s.Limit == 0 && s.RetryAfter <= 0 {
		return
	}
	const roundUp = time.Second - 1
	reset := time.Now().Add(max(s.RefillAfter, s.RetryAfter))
	values := []string{strconv.Itoa(s.Limit), strconv.Itoa(s.Remaining), strconv.FormatInt(reset.Add(roundUp).Unix(), 10)}
	h[limitHeader] = values[0:1:1]
	h[remainingHeader] = values[1:2:2]
	h[resetHeader] = values[2:3:3]
}

func setRetryAfter(h http.Header, res limiter.Result) {
	if !res.Allowed && res.RetryAfter > 0 {
		seconds := int64((res.RetryAfter-1)/time.Second + 1) // rounded up
		h.Set("Retry-After", strconv.FormatInt(seconds, 10))
	}
}

// isTighter reports whether s should replace what an outer middleware has put in h.
func isTighter(s limiter.Status, h http.Header) bool {
	if len(h[remainingHeader]) == 0 {
		return true
	}
	outer, err := strconv.Atoi(h[remainingHeader][0])
	return err != nil || s.RetryAfter > 0 || s.Remaining < outer
}

// statusClientClosed is nginx's code for a client that did not wait for the
// answer. It keeps such requests out of the count of server errors.
const statusClientClosed = 499

// writeError is the default answer to a request that got no decision.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	var mistake setupError
	if errors.As(err, &mistake) {
		write(w, http.StatusInternalServerError, mistake.Error())
		return
	}
	writeStatus(w, errorStatus(r, err))
}

func errorStatus(r *http.Request, err error) int {
	switch {
	case errors.Is(err, context.Canceled) && errors.Is(r.Context().Err(), context.Canceled):
		return statusClientClosed
	case errors.Is(err, limiter.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, limiter.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, limiter.ErrNever):
		return http.StatusTooManyRequests
	}
	return http.StatusInternalServerError
}

func writeStatus(w http.ResponseWriter, code int) {
	write(w, code, cmp.Or(http.StatusText(code), "Client Closed Request"))
}

// write answers one client, so no cache may keep the answer, whatever an outer middleware has allowed.
func write(w http.ResponseWriter, code int, text string) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Del("CDN-Cache-Control") // a CDN would obey these two in its place
	h.Del("Surrogate-Control")
	http.Error(w, text, code)
}
