package prefetch

import (
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A refund is unspent units on their way back to the store, during its first attempt.
type refund struct {
	hash  uint64
	ended chan struct{}
}

// startRefund sends some of the allotment's units back. It needs the row's lock.
func (a *allotment) startRefund(units int64) {
	receipt := a.receiptFor(units)
	check := store.Check{Limit: a.limit, Subject: a.subject, Action: store.Refund, Cost: units, Receipt: &receipt}
	r := &refund{a.hash, make(chan struct{})}
	a.row.refunds = append(a.row.refunds, r)
	a.table.store.StartRefund(check, a.owner, a.timeout, func() { a.row.endRefund(r) })
}

func (row *row) endRefund(r *refund) {
	row.mu.Lock()
	defer row.mu.Unlock()
	row.refunds = slices.DeleteFunc(row.refunds, func(other *refund) bool { return other == r })
	close(r.ended)
}

// isBeingRefunded needs the row's lock.
func (c counter) isBeingRefunded() bool {
	return slices.ContainsFunc(c.row.refunds, func(r *refund) bool { return r.hash == c.hash })
}

// endAllotments ends the counters' allotments, and cools the counters. It returns
// all their refunds that are on their way.
func endAllotments(counters []counter) (refunds []*refund) {
	for _, c := range counters {
		c.row.mu.Lock()
		c.row.traffic.forget(c.hash)
		if a := c.currentAllotment(); a != nil {
			a.end()
		}
		for _, r := range c.row.refunds {
			if r.hash == c.hash {
				refunds = append(refunds, r)
			}
		}
		c.row.mu.Unlock()
	}
	return refunds
}

// awaitRefunds returns when the refunds have ended, ctx has ended, or the longest wait has passed.
func awaitRefunds(ctx context.Context, refunds []*refund, longest time.Duration) {
	if len(refunds) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	for _, r := range refunds {
		select {
		case <-r.ended:
		case <-ctx.Done():
		}
	}
}
