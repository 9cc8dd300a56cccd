package engine

import (
	"context"
	"errors"

	"github.com/limiter/limiter/internal/store"
)

// Refund gives back every charge, and ends the hold. It does nothing if the admission is
// being settled. It reports false if it left the work to another call, or found none left.
func (a *Admission) Refund(ctx context.Context, onLoss LossFunc) (sent bool, err error) {
	return a.refund(ctx, a.changes(store.Refund, anyKind), onLoss)
}

// RefundCode is Refund for a code that was issued. It also starts the recipient's pause.
func (a *Admission) RefundCode(ctx context.Context, onLoss LossFunc) (sent bool, err error) {
	changes := a.changes(store.Refund, anyKind)
	for _, c := range changes {
		if c.Limiter.isPause() {
			c.edit = limitsEdit(startCooldown).onCurrentLimits
		}
	}
	return a.refund(ctx, changes, onLoss)
}

// isPause reports whether l is the cooldown that decisions only read, and a code's refund starts.
func (l *Limiter) isPause() bool { return l.Pay == store.PayNever }

func (a *Admission) refund(ctx context.Context, changes []*change, onLoss LossFunc) (sent bool, err error) {
	within := timeoutOf(a.requests)
	c := a.correct(&correction{delivery: newDelivery(ctx, within.limiter, changes, onLoss)})
	if !c.isRefund() {
		return false, nil
	}
	if !a.HasSlots() {
		return c.try(ctx, &within)
	}

	within.Start() // before stop, which may wait for a renewal
	a.renewals.stop()
	sent, err = c.try(ctx, &within)
	if errors.Is(err, store.ErrBroken) { // this is not repeated, and one subject's key must not keep the slots of all
		startRefund(ctx, within.limiter, a.changes(store.Refund, isSlots), func() {})
	}
	return sent, err
}
