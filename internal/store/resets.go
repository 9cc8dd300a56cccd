package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// TrackResets returns a store that drops the refund of a counter that was reset
// after its charge. A fixed window is a plain integer, so the store itself cannot
// always tell the old window from the one that followed the reset.
func TrackResets(s Store) Store { return &resetTracker{Store: s} }

// resetsKept is how many keys are remembered at least. A charge from before the
// oldest remembered reset gets no refund, which never creates quota.
const resetsKept = 8192

// A resetTracker knows keys by their hashes.
type resetTracker struct {
	Store
	count    atomic.Uint64 // numbers the resets that have ended
	inFlight atomic.Int64  // how many transactions with resets have not

	mu            sync.Mutex
	resetting     map[uint64]int    // the keys of those transactions, and how many have each
	recent, older map[uint64]uint64 // a key to the number of its last reset
	olderEnd      uint64            // the last number in older
	forgotten     uint64            // the last number that is in neither map
}

func (t *resetTracker) Apply(ctx context.Context, tx *Tx, out *Outcome) error {
	if tx.Op == Update {
		return t.update(ctx, tx, out)
	}
	// Each receipt notes which resets came before its charge.
	before := t.count.Load()
	err := t.Store.Apply(ctx, tx, out)
	for i := range out.Readings {
		out.Readings[i].Receipt.resets = before
	}
	return err
}

func (t *resetTracker) update(ctx context.Context, tx *Tx, out *Outcome) error {
	if slices.ContainsFunc(tx.Checks, isTrackedReset) {
		return t.reset(ctx, tx, out)
	}
	return t.applyWithSafeRefunds(ctx, tx, out)
}

// tracked reports whether a reset matters to the refunds of a kind. A slot has an
// identity of its own, so it is always freed, and a block is never refunded.
func (k Kind) tracked() bool { return k != Slots && k != Block }

func isTrackedReset(c Check) bool { return c.Action == Reset && c.Kind.tracked() }

// reset applies a transaction of resets, and remembers those that may have cleared a key.
func (t *resetTracker) reset(ctx context.Context, tx *Tx, out *Outcome) error {
	all := trackedResets(tx.Checks)
	cleared := all // unless the store says otherwise
	t.begin(all)
	defer func() { t.end(all, cleared) }()

	err := t.Store.Apply(ctx, tx, out)
	switch {
	case err == nil:
		var found []Check
		for _, i := range out.Cleared {
			found = append(found, tx.Checks[i])
		}
		cleared = trackedResets(found)
	case !MayHaveApplied(err):
		cleared = nil
	}
	return err
}

func trackedResets(checks []Check) (keys []uint64) {
	for _, c := range checks {
		if isTrackedReset(c) {
			keys = append(keys, c.Key.Hash(c.Subject))
		}
	}
	return keys
}

// begin drops the refunds of the keys until end, since those race with the reset.
func (t *resetTracker) begin(keys []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.resetting == nil {
		t.resetting = map[uint64]int{}
	}
	for _, key := range keys {
		t.resetting[key]++
	}
	t.inFlight.Add(1)
}

// end remembers the keys that were cleared. Their numbers are later than those of
// the charges that raced with the reset.
func (t *resetTracker) end(keys, cleared []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range cleared {
		t.remember(key)
	}
	for _, key := range keys {
		t.resetting[key]--
		if t.resetting[key] == 0 {
			delete(t.resetting, key)
		}
	}
	t.inFlight.Add(-1)
}

// remember needs t.mu.
func (t *resetTracker) remember(key uint64) {
	if t.recent == nil || len(t.recent) >= resetsKept {
		t.recent, t.older = map[uint64]uint64{}, t.recent
		t.forgotten, t.olderEnd = t.olderEnd, t.count.Load()
	}
	t.recent[key] = t.count.Add(1)
}

// applyWithSafeRefunds applies an update, without the refunds that could create quota.
func (t *resetTracker) applyWithSafeRefunds(ctx context.Context, tx *Tx, out *Outcome) error {
	if !slices.ContainsFunc(tx.Checks, func(c Check) bool { return t.historyOf(&c) != notReset }) {
		return t.Store.Apply(ctx, tx, out)
	}
	rest := *tx
	rest.Checks = nil
	forgotten := false
	for _, c := range tx.Checks {
		switch t.historyOf(&c) {
		case notReset:
			rest.Checks = append(rest.Checks, c)
		case unknown:
			forgotten = true
		}
	}
	*out = Outcome{}
	if len(rest.Checks) > 0 {
		if err := t.Store.Apply(ctx, &rest, out); err != nil {
			return err
		}
	}
	out.RefundForgotten = forgotten
	return nil
}

// A history says what has happened to a refund's counter since the charge.
type history int

const (
	notReset history = iota // also for a check that is no refund
	wasReset
	unknown
)

func (t *resetTracker) historyOf(c *Check) history {
	if c.Action != Refund || !c.Kind.tracked() {
		return notReset
	}
	// In this order, because a reset that ends is counted before it leaves inFlight.
	if t.inFlight.Load() == 0 && t.count.Load() == c.Receipt.resets {
		return notReset
	}
	key := c.Key.Hash(c.Subject)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.resetting[key] > 0 || max(t.recent[key], t.older[key]) > c.Receipt.resets:
		return wasReset
	case t.forgotten > c.Receipt.resets:
		return unknown
	}
	return notReset
}
