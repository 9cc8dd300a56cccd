package engine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/waitqueue"
)

const (
	pollEvery = time.Second
	// A waiter for a slot doubles its pause from the shortest to the longest.
	shortestSlotPause = 2 * time.Millisecond
	longestSlotPause  = 200 * time.Millisecond
)

// Wait is Allow, repeated until it admits. If it gives up because the wait would
// pass ctx's deadline, d is the refusal that says so.
func Wait(ctx context.Context, requests []Request, d *Decision) error {
	w, behindOthers := arrive(ctx, requests)
	var room []int64
	defer func() { w.place.Leave(room) }()

	var err error
	if behindOthers {
		err = w.askBehindOthers(ctx, d)
	} else {
		err = Allow(ctx, requests, d)
	}
	for err == nil && !d.Admitted {
		err = w.askAgain(ctx, d)
	}
	if err == nil {
		room = w.roomAfter(d)
	}
	return err
}

// A waiter is one call of Wait.
type waiter struct {
	requests []Request
	// order has the indexes of the requests, sorted so that all the waiters of a
	// queue agree. The queue gets two lists in this order: what a waiter needs (its
	// costs), and the room that an admission has left. Each list ends with one more
	// number, for the limits that count calls.
	order     []int
	place     *waitqueue.Waiter[Decision]
	slotPause time.Duration
}

// arrive takes a place in the queue of the requests' limiters and subjects.
func arrive(ctx context.Context, requests []Request) (w *waiter, behindOthers bool) {
	w = &waiter{requests: requests, order: slices.Clone(firstIndexes(len(requests))), slotPause: shortestSlotPause}
	slices.SortFunc(w.order, func(i, k int) int {
		a, b := &requests[i], &requests[k]
		return cmp.Or(cmp.Compare(a.Limiter.id, b.Limiter.id), cmp.Compare(a.Subject, b.Subject))
	})
	var key []byte
	var needs []int64
	for _, i := range w.order {
		key = strconv.AppendUint(key, requests[i].Limiter.id, 10)
		key = strconv.AppendQuote(key, requests[i].Subject)
		needs = append(needs, requests[i].Cost)
	}
	needs = append(needs, 1)
	deadline, _ := ctx.Deadline()
	w.place, behindOthers = requests[0].Limiter.Backend.waiters.Arrive(string(key), needs, deadline)
	return w, behindOthers
}

// askBehindOthers asks when the waiter has its turn. It peeks first, to learn at
// once of ErrNever, or of a wait that is too long.
func (w *waiter) askBehindOthers(ctx context.Context, d *Decision) error {
	if err := Peek(ctx, w.requests, d); err != nil {
		return err
	}
	if wait := d.waits().fixed; w.cannotWait(wait) {
		return tooLate(wait)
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
		return tooLate(waits.fixed)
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

func tooLate(wait time.Duration) error {
	return fmt.Errorf("limiter: a wait of %v would pass the deadline: %w", wait, context.DeadlineExceeded)
}

// pause returns how long the first waiter sleeps after a refusal.
func (w *waiter) pause(waits waits) time.Duration {
	if waits.fixed > 0 {
		return min(waits.fixed, pollEvery)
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
		case <-ctx.Done():
			return ctx.Err()
		}
		mayAsk, refusal := w.place.Turn()
		if refusal != nil {
			d.Readings = append(d.Readings, refusal.Readings...)
			d.Outage = refusal.Outage
			waits := d.waits()
			return tooLate(max(waits.fixed, waits.slot))
		}
		if mayAsk {
			return allow(ctx, w.requests, d)
		}
	}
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
		room[index] = min(room[index], r.Limit.N-r.Used)
	}
	return room
}
