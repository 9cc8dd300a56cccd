package engine

import (
	"context"
	"math"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A bucket that is full loses its refill. If a waiter asked only once there is room, a small
// bucket would be full for a round trip each time, and Wait would miss the rate. So a waiter
// is charged early, as debt, and sleeps until there would have been room.

// nearlyFull is the debt, in milliseconds, from which a bucket charges a waiter.
const nearlyFull = 100

// mostEarly returns the query.early of a waiter whose sleep must end before the deadline of ctx.
func mostEarly(ctx context.Context) uint8 {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return nearlyFull
	}
	left := time.Until(deadline) - 1
	return uint8(min(max(left.Milliseconds(), 0), nearlyFull))
}

// admitEarly lets the step's bucket admit early, unless a call that starts later than it
// was charged could break another limit.
func (s *step) admitEarly() {
	if len(s.group) < len(s.query.requests) { // a later step could refuse, and this charge is never rolled back
		return
	}
	var bucket *store.Check
	early := int64(s.query.early)
	for i := range s.tx.Checks {
		switch c := &s.tx.Checks[i]; {
		case c.Shadow, c.Kind == store.Window, c.Kind == store.Between, c.Kind == store.Block:
		case c.Kind == store.Slots:
			early = min(early, c.Span/renewalsPerLease) // no hold renews the slot during the sleep
		case c.Kind == store.Bucket && bucket == nil:
			bucket = c
		default: // it spaces calls out by the times of their charges
			return
		}
	}
	if bucket == nil {
		return
	}
	fromRoomToFull := math.Ceil(float64(bucket.N-bucket.Cost) * float64(bucket.Span) / float64(bucket.Rate))
	if fromRoomToFull < nearlyFull {
		bucket.Early = uint8(min(early, nearlyFull-int64(fromRoomToFull)))
	}
}

// earlyRoom returns how many units beyond its limit the counter will charge early, when
// calls that are sent after so long a round trip arrive.
func (r *Reading) earlyRoom(roundTrip time.Duration) int64 {
	if r.early == 0 {
		return 0
	}
	ahead := r.early - r.Wait + min(roundTrip.Milliseconds(), nearlyFull)
	return ahead * r.Limit.Rate / r.Limit.Span
}

// sleepUntilAdmitted follows a decision that has charged a waiter, perhaps early.
func sleepUntilAdmitted(ctx context.Context, requests []Request, d *Decision) error {
	sleep := d.waits().fixed
	if sleep == 0 {
		return nil
	}
	select {
	case <-time.After(sleep):
		d.countDownSleep(sleep)
		return nil
	case <-ctx.Done():
		refundSleeper(ctx, requests, d)
		d.Clear()
		return ctx.Err()
	}
}

// countDownSleep makes d the decision of a call that is admitted now.
func (d *Decision) countDownSleep(sleep time.Duration) {
	for i := range d.Readings {
		r := &d.Readings[i]
		if r.early > 0 {
			r.PostponeCharge(&r.Limit.Shape)
		}
		r.CountDown(sleep.Milliseconds())
	}
}

// refundSleeper starts to give back all but the bucket's units.
func refundSleeper(ctx context.Context, requests []Request, d *Decision) {
	for i := range d.Readings {
		d.Readings[i].KeepEarlyCharge()
	}
	a := new(Admission)
	a.Init(requests, d)
	startRefund(ctx, timeoutOf(requests).limiter, a.changes(store.Refund, anyKind), func() {})
}
