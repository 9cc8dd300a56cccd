package store

import (
	"context"
	"errors"
	"slices"
	"time"
)

// TrackResets returns a store that drops the refund of a counter that was reset
// after its charge. A fixed window is a plain integer, so the store itself cannot
// always tell the old window from the one that followed the reset.
func TrackResets(s Store) Store { return &resetTracker{Store: s} }

type resetTracker struct {
	Store
	log resetLog
}

func (t *resetTracker) Apply(ctx context.Context, tx *Tx, out *Outcome) error {
	if tx.Op == Update {
		return t.update(ctx, tx, out)
	}
	// Each receipt notes which resets came before its charge.
	before := t.log.count.Load()
	err := t.Store.Apply(ctx, tx, out)
	for i := range out.Readings {
		out.Readings[i].Receipt.resets = before
	}
	return err
}

func (t *resetTracker) update(ctx context.Context, tx *Tx, out *Outcome) error {
	switch {
	case slices.ContainsFunc(tx.Checks, isTrackedReset):
		return t.reset(ctx, tx, out)
	case slices.ContainsFunc(tx.Checks, t.refundMayFollowReset):
		return t.applyWithSafeRefunds(ctx, tx, out)
	}
	return t.Store.Apply(ctx, tx, out)
}

// tracked reports whether a reset matters to the refunds of a kind. A slot has an
// identity of its own, so it is always freed, and a block is never refunded.
func (k Kind) tracked() bool { return k != Slots && k != Block }

func isTrackedReset(c Check) bool { return c.Action == Reset && c.Kind.tracked() }

func (t *resetTracker) refundMayFollowReset(c Check) bool {
	return c.Action == Refund && c.Kind.tracked() && !t.log.quietSince(c.Receipt.resets)
}

// reset applies a transaction of resets, and remembers those that may have cleared a key.
func (t *resetTracker) reset(ctx context.Context, tx *Tx, out *Outcome) error {
	r := t.log.begin(trackedResets(tx.Checks))
	cleared := r.keys // unless the store says otherwise
	defer func() { t.log.end(r, cleared) }()

	watched := *tx
	watched.Sent = func() { r.sent.Store(true) }
	err := t.Store.Apply(ctx, &watched, out)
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

var errBeingReset error = NotAppliedError{errors.New("an earlier Reset of the subject is still waiting to be sent")}

// applyWithSafeRefunds applies an update, without the refunds that could create quota.
func (t *resetTracker) applyWithSafeRefunds(ctx context.Context, tx *Tx, out *Outcome) error {
	rest := *tx
	rest.Checks = nil
	anyForgotten := false
	giveUp := time.Now().Add(time.Until(tx.Deadline) / 2) // the other half is for the rest
	for _, c := range tx.Checks {
		switch t.historyOf(c, giveUp) {
		case notReset:
			rest.Checks = append(rest.Checks, c)
		case wasReset:
		case forgotten:
			anyForgotten = true
		case beingReset:
			return errBeingReset
		}
	}
	*out = Outcome{}
	if len(rest.Checks) > 0 {
		if err := t.Store.Apply(ctx, &rest, out); err != nil {
			return err
		}
	}
	out.RefundForgotten = anyForgotten
	return nil
}

// historyOf says what has happened to a refund's counter since the charge. It waits
// for a reset in flight, which may yet fail. After giveUp, one that was sent counts as done.
func (t *resetTracker) historyOf(c Check, giveUp time.Time) history {
	if !t.refundMayFollowReset(c) {
		return notReset
	}
	for {
		h, r := t.log.since(c.Receipt.resets, c.Key.Hash(c.Subject))
		if h != beingReset {
			return h
		}
		select {
		case <-r.ended:
		case <-time.After(time.Until(giveUp)):
			if r.sent.Load() {
				return wasReset
			}
			return beingReset
		}
	}
}
