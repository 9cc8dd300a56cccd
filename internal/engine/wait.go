package engine

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/waitqueue"
)

const (
	pollEvery = time.Second
	// An attempt that takes longer than longestRoundTrip has met a dial or a fault, and says little of the next.
	longestRoundTrip = 100 * time.Millisecond
	// A waiter for a slot doubles its pause from the shortest to the longest.
	shortestSlotPause = 2 * time.Millisecond
	longestSlotPause  = 200 * time.Millisecond
)

// Wait is Allow, repeated until it admits. If it gives up because the wait would
// pass ctx's deadline, d is the refusal that says so.
func Wait(ctx context.Context, requests []Request, d *Decision) error {
	return newWaiter(ctx, requests).wait(ctx, d)
}

// WaitAtMost is Wait, except that a wait beyond the patience, or beyond ctx's deadline,
// is a refusal and no error. The patience does not cut off a call to the store.
func WaitAtMost(ctx context.Context, patience time.Duration, requests []Request, d *Decision) error {
	firstTooLate := time.Now().Add(patience).Add(time.Nanosecond)
	waiting, cancel := context.WithDeadline(ctx, firstTooLate)
	defer cancel()
	w := newWaiter(waiting, requests)
	err := w.wait(ctx, d)
	_, gaveUp := err.(tooLateError)           //nolint:errorlint // a wrapped error is a rule's
	ranOut := err == context.DeadlineExceeded //nolint:errorlint // the same
	switch {
	case gaveUp:
		return nil
	case ranOut && w.queuesRefusal != nil:
		d.copyRefusal(w.queuesRefusal)
		return nil
	}
	return err
}

// A waiter is one call of Wait.
type waiter struct {
	requests []Request
	waiting  context.Context // ends the waiting, but no call to the store
	// order has the indexes of the requests, sorted so that all the waiters of a
	// queue agree. The queue gets two lists in this order: what a waiter needs (its
	// costs), and the room that an admission has left. Each list ends with one more
	// number, for the limits that count calls.
	order     []int
	place     *waitqueue.Waiter[Decision]
	slotPause time.Duration
	// queuesRefusal is the latest that its queue had met when it left, or nil if it was in none.
	queuesRefusal *Decision
}

func newWaiter(waiting context.Context, requests []Request) *waiter {
	w := &waiter{requests: requests, waiting: waiting, order: slices.Clone(firstIndexes(len(requests))), slotPause: shortestSlotPause}
	slices.SortFunc(w.order, func(i, k int) int {
		a, b := &requests[i], &requests[k]
		return cmp.Or(cmp.Compare(a.Limiter.Owner, b.Limiter.Owner), cmp.Compare(a.Subject, b.Subject))
	})
	return w
}

func (w *waiter) wait(ctx context.Context, d *Decision) error {
	if err := w.awaitCharge(ctx, d); err != nil {
		return err
	}
	return sleepUntilAdmitted(ctx, w.requests, d)
}

// awaitCharge waits in the queue until the store has charged the requests.
func (w *waiter) awaitCharge(ctx context.Context, d *Decision) (err error) {
	behindOthers := w.arrive()
	var room []int64
	defer func() { w.queuesRefusal = w.place.Leave(room, time.Now().Add(w.timeForAnswer())) }()

	if behindOthers {
		err = w.askBehindOthers(ctx, d)
	} else {
		err = w.attempt(ctx, allow, d)
	}
	for err == nil && !d.Admitted {
		err = w.askAgain(ctx, d)
	}
	if err == nil {
		room = w.roomAfter(d)
	}
	return err
}

// attempt asks to be charged, through allow or answer.
func (w *waiter) attempt(ctx context.Context, ask func(context.Context, *query, *Decision) error, d *Decision) error {
	began := time.Now()
	err := ask(ctx, &query{op: store.Allow, ofWaiter: true, longestSleep: w.longestSleep(ctx), requests: w.requests}, d)
	w.backend().waitersRoundTrip.Store(int64(min(time.Since(began), longestRoundTrip)))
	return err
}

func (w *waiter) backend() *Backend { return w.requests[0].Limiter.Backend }

// roundTrip is that of the latest attempt of any waiter on the pool.
func (w *waiter) roundTrip() time.Duration { return time.Duration(w.backend().waitersRoundTrip.Load()) }

// timeForAnswer is a round trip, and a margin for a slower one.
func (w *waiter) timeForAnswer() time.Duration { return w.roundTrip() * 3 / 2 }

// arrive takes a place in the queue of the requests' limiters and subjects.
func (w *waiter) arrive() (behindOthers bool) {
	requests := w.requests
	key := make([]byte, 0, 128)
	needs := make([]int64, 0, len(requests)+1)
	for _, i := range w.order {
		r := &requests[i]
		key = binary.AppendUvarint(key, r.Limiter.Owner)
		key = binary.AppendUvarint(key, uint64(len(r.Subject)))
		key = append(key, r.Subject...)
		needs = append(needs, r.Cost)
	}
	needs = append(needs, 1)
	deadline, _ := w.waiting.Deadline()
	w.place, behindOthers = w.backend().waiters.Arrive(string(key), needs, deadline)
	return behindOthers
}

// askBehindOthers asks when the waiter has its turn. It peeks first, to learn at
// once of ErrNever, or of a wait that is too long.
func (w *waiter) askBehindOthers(ctx context.Context, d *Decision) error {
	if err := Peek(ctx, w.requests, d); err != nil {
		return err
	}
	if wait := d.waits().fixed; w.cannotWait(wait) {
		return tooLateError(wait)
	}
	if d.Outage != nil { // the first waiter may not know of the outage yet
		w.place.Hurry()
	}
	return w.askInTurn(ctx, nil, d)
}

// askAgain follows the refusal in d. Only the first waiter of a queue polls.
func (w *waiter) askAgain(ctx context.Context, d *Decision) error {
	waits := d.waits()
	if w.cannotWait(waits.fixed) {
		return tooLateError(waits.fixed)
	}
	refusal := &Decision{Readings: slices.Clone(d.Readings), Outage: d.Outage}
	var poll <-chan time.Time
	if first := w.place.Refused(refusal, time.Now().Add(waits.fixed)); first {
		poll = time.After(w.pause(waits))
	}
	return w.askInTurn(ctx, poll, d)
}

func (w *waiter) cannotWait(wait time.Duration) bool {
	return wait > 0 && w.place.Misses(time.Now().Add(wait))
}

// A tooLateError is a wait that would pass the deadline.
type tooLateError time.Duration

func (e tooLateError) Error() string {
	return fmt.Sprintf("limiter: a wait of %v would pass the deadline: %v", time.Duration(e), context.DeadlineExceeded)
}

func (tooLateError) Unwrap() error { return context.DeadlineExceeded }

// pause returns how long the first waiter sleeps after a refusal.
func (w *waiter) pause(waits waits) time.Duration {
	if waits.charge > 0 {
		return min(waits.charge, pollEvery)
	}
	pause := min(w.slotPause, waits.slot)
	w.slotPause = min(2*w.slotPause, longestSlotPause)
	return pause
}

// askInTurn sleeps until the waiter may ask the store, and then asks. It gives up
// if the first waiter meets a refusal that lasts beyond this one's deadline.
func (w *waiter) askInTurn(ctx context.Context, poll <-chan time.Time, d *Decision) error {
	d.Clear()
	for {
		select {
		case <-poll:
		case <-w.place.Woken():
		case <-w.waiting.Done():
			return w.waiting.Err()
		}
		mayAsk, refusal := w.place.Turn()
		if refusal != nil {
			d.copyRefusal(refusal)
			waits := d.waits()
			return tooLateError(max(waits.fixed, waits.slot))
		}
		if mayAsk {
			return w.attempt(ctx, answer, d)
		}
	}
}

// copyRefusal makes d, which is clear, the refusal that another waiter has met.
func (d *Decision) copyRefusal(refusal *Decision) {
	d.Readings = append(d.Readings, refusal.Readings...)
	d.Outage = refusal.Outage
}

// roomAfter returns what an admission has left for the next waiters.
func (w *waiter) roomAfter(d *Decision) []int64 {
	calls := len(w.order)
	room := slices.Repeat([]int64{math.MaxInt64}, calls+1)
	for i := range d.Readings {
		r := &d.Readings[i]
		if r.Limit.Shadow || r.Limit.Kind == store.Block { // these take no room
			continue
		}
		index := slices.Index(w.order, r.Request)
		if r.Limit.Kind.CountsCalls() {
			index = calls
		}
		room[index] = min(room[index], d.roomOf(r, w.roundTrip()))
	}
	return room
}
