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

type resetTracker struct {
	Store
	count atomic.Uint64 // numbers the resets

	mu            sync.Mutex
	recent, older map[uint64]uint64 // a key's hash to the number of its last reset
	olderEnd      uint64            // the last number in older
	forgotten     uint64            // the last number that is in neither map
}

func (t *resetTracker) Apply(ctx context.Context, tx *Tx, out *Outcome) error {
	if tx.Op == Update {
		return t.update(ctx, tx, out)
	}
	before := t.count.Load()
	err := t.Store.Apply(ctx, tx, out)
	for i := range out.Readings {
		out.Readings[i].Receipt.resets = before
	}
	return err
}

func (t *resetTracker) update(ctx context.Context, tx *Tx, out *Outcome) error {
	if slices.ContainsFunc(tx.Checks, t.wasReset) {
		kept := *tx
		kept.Checks = slices.DeleteFunc(slices.Clone(tx.Checks), t.wasReset)
		if len(kept.Checks) == 0 {
			*out = Outcome{}
			return nil
		}
		tx = &kept
	}
	// A reset is noted before it runs, for the refunds that race with it, and
	// again afterwards, for the charges that race with it.
	t.note(tx)
	defer t.note(tx)
	return t.Store.Apply(ctx, tx, out)
}

func (t *resetTracker) note(tx *Tx) {
	for i := range tx.Checks {
		c := &tx.Checks[i]
		if c.Action != Reset {
			continue
		}
		t.mu.Lock()
		if t.recent == nil || len(t.recent) >= resetsKept {
			t.recent, t.older = map[uint64]uint64{}, t.recent
			t.forgotten, t.olderEnd = t.olderEnd, t.count.Load()
		}
		t.recent[c.Key.Hash(c.Subject)] = t.count.Add(1)
		t.mu.Unlock()
	}
}

// wasReset reports whether c is a refund that must be dropped. A slot has an
// identity of its own, so it is always freed.
func (t *resetTracker) wasReset(c Check) bool {
	if c.Action != Refund || c.Kind == Slots || c.Receipt.resets == t.count.Load() {
		return false
	}
	hash := c.Key.Hash(c.Subject)
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(t.recent[hash], t.older[hash], t.forgotten) > c.Receipt.resets
}
