package engine

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A bucket that is full loses its refill. If a waiter asked only once there is room, a small
// bucket would be full for a round trip each time, and Wait would miss the rate. So a waiter
// is charged early, as debt, and sleeps until there would have been room.

// nearlyFull is the debt, in milliseconds, from which a bucket charges a waiter.
const nearlyFull = 100

// longestSleep returns how long the waiter may sleep after an early charge, in milliseconds.
func (w *waiter) longestSleep(ctx context.Context) uint8 {
	longest := store.Duration(nearlyFull)
	if deadline, ok := w.waiting.Deadline(); ok {
		longest = min(longest, time.Until(deadline)-time.Nanosecond)
	}
	if deadline, ok := ctx.Deadline(); ok { // this one would end the sleep, which starts with the reply
		longest = min(longest, time.Until(deadline)-w.timeForAnswer())
	}
	return uint8(max(longest.Milliseconds(), 0))
}

// admitEarly lets the step's bucket admit early, unless a call that starts later than it
// was charged could break another limit.
func (s *step) admitEarly() {
	if len(s.group) < len(s.query.requests) { // a later step could refuse, and this charge is never rolled back
		return
	}
	var bucket *store.Check
	longest := int64(nearlyFull)
	for i := range s.tx.Checks {
		switch c := &s.tx.Checks[i]; {
		case c.Shadow, c.Kind == store.Window, c.Kind == store.Between, c.Kind == store.Block:
		case c.Kind == store.Slots:
			longest = min(longest, c.Span/renewalsPerLease) // no hold renews the slot during the sleep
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
		s.lookahead = min(longest, nearlyFull-int64(fromRoomToFull))
		bucket.Early = min(uint8(s.lookahead), s.query.longestSleep)
	}
}

func (d *Decision) lookaheadOf(r *Reading) int64 {
	if r.Limit.Kind != store.Bucket || r.Limit.Shadow {
		return 0
	}
	return d.lookahead
}

// roomOf returns how many units the counter of an admission will charge to the next waiters.
func (d *Decision) roomOf(r *Reading, roundTrip time.Duration) int64 {
	room := r.Limit.N - r.Used
	if r.Limit.Kind != store.Bucket {
		return room
	}
	refill := func(span int64) int64 { return span * r.Limit.Rate / r.Limit.Span }
	// The bucket refills until their calls arrive, and then lends the refill of its lookahead.
	// This admission has borrowed that of its own wait.
	room += refill(roundTrip.Milliseconds() + d.lookahead - r.Wait)
	return min(room, r.Limit.N+refill(d.lookahead))
}

// sleepUntilAdmitted follows a decision that has charged a waiter, perhaps early.
func sleepUntilAdmitted(ctx context.Context, requests []Request, d *Decision) error {
	sleep := d.waits().fixed
	if sleep == 0 {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok && sleep >= time.Until(deadline) { // the reply was slow
		d.takeBack(ctx, requests)
		return tooLateError(sleep)
	}
	select {
	case <-time.After(sleep):
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.Canceled) { // a deadline comes after the timer
		d.takeBack(ctx, requests)
		d.Clear()
		return ctx.Err()
	}
	d.countDownSleep(sleep)
	return nil
}

// countDownSleep makes d the decision of a call that is admitted now.
func (d *Decision) countDownSleep(sleep time.Duration) {
	for i := range d.Readings {
		r := &d.Readings[i]
		if r.Wait > 0 && !r.Limit.Shadow {
			r.PostponeCharge(&r.Limit.Shape)
		}
		r.CountDown(sleep.Milliseconds())
	}
}

// takeBack turns an early charge into a refusal. It starts to give back all but the bucket's units.
func (d *Decision) takeBack(ctx context.Context, requests []Request) {
	for i := range d.Readings {
		d.Readings[i].KeepEarlyCharge()
	}
	a := new(Admission)
	a.Init(requests, d)
	startRefund(ctx, timeoutOf(requests).limiter, a.changes(store.Refund, anyKind), func() {})

	d.Admitted, d.Charged = false, false
	for i := range d.Readings {
		d.Readings[i].Uncharge()
	}
}
