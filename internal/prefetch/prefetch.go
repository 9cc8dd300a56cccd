// Package prefetch is a store in front of another, for WithPrefetch. When a
// counter is hot, a decision that goes to the store behind is also charged an
// allotment of units. Later decisions are paid from it, and what is left is
// refunded. So every unit is charged before it is spent.
//
// Start at payAndSend in decision.go. Each check of a decision makes a claim (claim.go)
// on its counter. A table (table.go) has the recent traffic of each counter
// (traffic.go), its allotment (allotment.go), and any refunds on their way (refund.go).
//
// All times are by this host's monotonic clock, so its date does not matter.
//
// Its tests are in internal/apitest (prefetch*_test.go).
package prefetch

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A Store is the store of all the limiters on a pool, with the option or without,
// because an update or a refusal of any of them can end an allotment.
// It passes everything on until the first check asks for prefetching.
type Store struct {
	Behind store.Store
	// StartRefund sends a refund to Behind until it is applied, and calls tried after its first
	// attempt. It must not block. The owner and the timeout are as in a [store.Tx].
	StartRefund func(refund store.Check, owner uint64, timeout time.Duration, tried func())

	table atomic.Pointer[table] // nil until then
}

// Sharded implements [store.Store].
func (s *Store) Sharded() bool { return s.Behind.Sharded() }

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	if tx.Op == store.Update {
		return s.passUpdate(ctx, tx, out)
	}
	if t := s.tableFor(tx); t != nil {
		now := t.now()
		needsClaims := t.countCalls(tx, now)
		if needsClaims {
			return t.payAndSend(ctx, tx, out, now)
		}
	}
	return s.Behind.Apply(ctx, tx, out)
}

// tableFor returns the table, or nil if neither this decision nor an earlier one has needed it.
func (s *Store) tableFor(tx *store.Tx) *table {
	if s.table.Load() == nil && slices.ContainsFunc(tx.Checks, func(c store.Check) bool { return c.Prefetch }) {
		s.table.CompareAndSwap(nil, newTable(s))
	}
	return s.table.Load()
}

// passUpdate passes an update on, and then ends the allotments of its counters. It does so
// even after an error, since the update may have run.
func (s *Store) passUpdate(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	if t := s.table.Load(); t != nil {
		t.cool(tx) // a fetch that races with a reset gets no refund, so start none
	}
	err := s.Behind.Apply(ctx, tx, out)
	t := s.table.Load()
	if t == nil {
		return err
	}
	refunds := endAllotments(t.countersOf(tx))
	if err == nil { // so that the caller's next call finds the counters exact
		awaitRefunds(ctx, refunds, tx.Timeout.Left())
	}
	return err
}

// EndAllotments ends them all, and starts to refund what is left of them.
func (s *Store) EndAllotments() {
	t := s.table.Load()
	if t == nil {
		return
	}
	for i := range t.rows {
		row := &t.rows[i]
		row.mu.Lock()
		for len(row.allotments) > 0 {
			row.allotments[0].end()
		}
		row.mu.Unlock()
	}
}
