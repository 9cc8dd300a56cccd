package limiter

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// Window is a fixed window. It admits n units in a window that opens at the first
// admitted call and lasts per. It is the cheapest limit. Across the edge of two
// windows it can admit nearly 2n in one span of per; [Sliding] cannot.
func Window(n int, per time.Duration) Limit {
	return Limit{kind: window, n: int64(n), span: store.Span(per)}.
		checked(bounds.CheckAmount("n", n, bounds.MaxAmount), bounds.CheckDuration("per", per))
}

// Cooldown admits one call, whatever its cost, and then none for d.
func Cooldown(d time.Duration) Limit {
	return Limit{kind: cooldown, n: 1, span: store.Span(d)}.checked(bounds.CheckDuration("d", d))
}

// Backoff is a cooldown that grows. After the k-th admission it refuses for the
// k-th of its 1 to 16 waits, and the last wait repeats. A wait may be 0. When
// forget has passed after a wait with no admission, it starts again from the first.
//
// It ignores the cost, and [Limiter.Charge] takes one step. Any refund undoes its
// step. The refund of the latest admission also undoes its wait. Its [Status] has
// a Limit of 1, and forget as the Period. Its counter is named by forget alone.
func Backoff(forget time.Duration, waits ...time.Duration) Limit {
	l := Limit{kind: backoff, n: 1, span: store.Span(forget)}.checked(bounds.CheckDuration("forget", forget))
	if len(waits) == 0 || len(waits) > bounds.MaxWaits {
		return l.checked(fmt.Errorf("there must be 1 to %d waits, not %d", bounds.MaxWaits, len(waits)))
	}
	for i, wait := range waits {
		l.waits = l.waits.Append(store.Span(wait))
		if wait != 0 {
			l = l.checked(bounds.CheckDuration(fmt.Sprintf("wait %d, unless it is 0,", i+1), wait))
		}
	}
	return l
}

// Sliding is a sliding window log. It admits at most n units, up to 10,000, in
// any span of per. It is exact, because it stores the time of every unit.
func Sliding(n int, per time.Duration) Limit {
	return Limit{kind: sliding, n: int64(n), span: store.Span(per)}.
		checked(bounds.CheckAmount("n", n, bounds.MaxLogged), bounds.CheckDuration("per", per))
}

// Bucket is a token bucket. It holds burst units, starts full, and refills evenly
// at n in each per, with no rounding error. Its [Status] has burst as the Limit.
// The burst must be at least one millisecond's refill, and must refill within
// 100 years.
//
// Buckets of one span in one decision share a counter, which refills at the
// lowest of their rates.
func Bucket(n int, per time.Duration, burst int) Limit {
	l := Limit{kind: bucket, n: int64(burst), rate: int64(n), span: store.Span(per)}.
		checked(bounds.CheckAmount("n", n, bounds.MaxAmount), bounds.CheckDuration("per", per), bounds.CheckAmount("burst", burst, bounds.MaxAmount))
	switch {
	case l.err != nil:
	case productLess(l.n, l.span, l.rate, 1):
		l.err = fmt.Errorf("burst must be at least one millisecond's refill, %d", (l.rate+l.span-1)/l.span)
	case productLess(l.rate, bounds.MaxRefill.Milliseconds(), l.n, l.span):
		l.err = errors.New("burst must refill within 100 years")
	}
	return l
}

// productLess reports whether a*b < c*d, for factors that are not negative.
func productLess(a, b, c, d int64) bool {
	leftHigh, leftLow := bits.Mul64(uint64(a), uint64(b))
	rightHigh, rightLow := bits.Mul64(uint64(c), uint64(d))
	if leftHigh != rightHigh {
		return leftHigh < rightHigh
	}
	return leftLow < rightLow
}

// lastEdge is the latest end of a Between.
var lastEdge = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// Between admits n units from start until end, by Redis's clock. An earlier
// call is refused until start, and a later one gets [ErrNever]. Both times must
// lie in the years 1970 to 2199, and are widened to whole milliseconds.
//
// Start and end identify the counter. So a rule that moves them with the time that it
// is given, as in Between(n, now, now.Add(time.Hour)), gets an error.
func Between(n int, start, end time.Time) Limit {
	l := Limit{kind: between, n: int64(n), start: start.UnixMilli()}.checked(bounds.CheckAmount("n", n, bounds.MaxAmount))
	l.edges = edges{start.UnixNano(), end.UnixNano()}
	l.span = end.Add(time.Millisecond-1).UnixMilli() - l.start
	switch {
	case start.Unix() < 0 || end.After(lastEdge):
		return l.checked(errors.New("start and end must lie in the years 1970 to 2199"))
	case end.Round(0).Sub(start) < time.Millisecond:
		return l.checked(errors.New("end must be at least 1ms after start"))
	}
	return l
}

// Concurrent admits n calls in progress, up to 10,000. Each call takes one slot,
// whatever its cost. Keep the slot for as long as the work runs, and then free it:
//
//	release := res.Hold(ctx)
//	defer release()
//
// A slot that is not renewed expires after lease, so a process that crashes frees
// its own. RetryAfter is the time until a slot would expire; one may be freed
// sooner. Charge and Settle leave slots alone, and Refund frees them. The counter
// does not depend on lease, which is the Period of its [Status].
func Concurrent(n int, lease time.Duration) Limit {
	return Limit{kind: concurrent, n: int64(n), span: store.Span(lease)}.
		checked(bounds.CheckAmount("n", n, bounds.MaxLogged), bounds.CheckDuration("lease", lease))
}

// Blocklist refuses a subject while [Limiter.Block] has blocked it. It is never
// charged, and is in a [Result] only while it refuses, under the name "blocked".
//
// A block belongs to the limiter's name and the subject, and a shadow reads the
// same one. A call that fails open or falls back does not see a block in Redis.
func Blocklist() Limit { return Limit{kind: blocklist, n: 1, quiet: true} }

// Unlimited admits everything. It stores nothing and is left out of a
// [Result]. A rule returns it to exempt a subject.
func Unlimited() Limit { return Limit{kind: unlimited} }
