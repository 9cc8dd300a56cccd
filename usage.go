package limiter

import (
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/store"
)

// A Usage is what one subject has used of one rule. Its figures depend on the rule:
//
//	rule                     Used                             ResetAfter is until
//	Window                   units                            the window ends
//	Daily, Monthly, Between  units                            the span ends, even with nothing used
//	Bucket                   units                            it is full
//	Sliding                  units in the span, up to 10,000  the newest expires
//	Concurrent               slots taken                      the last would expire
//	Cooldown                 1, and 1 more for each Charge    it ends
//	Backoff                  1 during a wait, otherwise 0     the wait ends
//	Blocklist                1                                the block ends
type Usage struct {
	// Status is as from [Limiter.Peek].
	Status
	// Used is Limit less Remaining, plus any debt. So it is above Limit after a
	// Charge or a Settle that went beyond it, or when the limit was lowered.
	Used int
	// ResetAfter is the time until Used is 0, if nobody asks.
	ResetAfter time.Duration
	_          struct{}
}

// Usage returns what the subject has used, for a usage page or a support desk. It
// has one entry for each that [Limiter.Peek] has in Rules. It takes one round trip,
// and writes nothing.
//
// It always asks Redis, so an outage is [ErrUnavailable] under any option. It counts
// the allotments of [WithPrefetch] as used, so its Remaining may be below Peek's.
//
// A [Between] that is over is no error here. Its Used, Remaining and ResetAfter are
// 0, and its RetryAfter is its Period.
func (l *Limiter) Usage(ctx context.Context, subject string) ([]Usage, error) {
	c := newDecisionCall("usage")
	var counters []engine.Usage
	err := c.validateDecision(ctx, []Request{l.For(subject)})
	if err == nil {
		counters, err = engine.ReadUsage(ctx, c.requests, &c.decision)
	}
	all := describeUsage(counters)
	c.finish(ctx, &Result{}, err)
	return all, err
}

func describeUsage(counters []engine.Usage) (all []Usage) {
	counters = slices.DeleteFunc(counters, func(c engine.Usage) bool { return !isListed(c.Reading) })
	all = slices.Grow(all, len(counters))
	for i := range counters {
		all = append(all, usageOf(&counters[i]))
	}
	return all
}

func usageOf(c *engine.Usage) Usage {
	u := Usage{Used: int(c.Total), ResetAfter: store.Duration(c.Reset)}
	u.describe(c.Reading)
	return u
}
