package engine

import (
	"context"

	"github.com/limiter/limiter/internal/store"
)

// Refund gives back every charge, and ends the hold. A later call sends what
// certainly did not run. It does nothing if the admission is being settled.
//
// It reports true if it left the work to another call, and so sent nothing.
func (a *Admission) Refund(ctx context.Context) (skipped bool, err error) {
	return a.refund(ctx, a.changes(store.Refund, anyKind))
}

// RefundCode is Refund for a code that was issued. It also starts the cooldown
// of the last request, which the decision only read.
func (a *Admission) RefundCode(ctx context.Context) (skipped bool, err error) {
	changes := a.changes(store.Refund, anyKind)
	changes[len(changes)-1].edit = startCooldown
	return a.refund(ctx, changes)
}

func (a *Admission) refund(ctx context.Context, changes []*change) (skipped bool, err error) {
	return a.correct(byRefund, changes, func(unsent []*change) error {
		within := timeoutOf(a.requests)
		if a.HasSlots() {
			return a.endHoldAndFree(ctx, &within, unsent)
		}
		return update(ctx, &within, unsent)
	})
}

// endHoldAndFree stops the renewals, and then sends a refund that has slots.
func (a *Admission) endHoldAndFree(ctx context.Context, within *timeout, changes []*change) error {
	within.start() // before stop, which may wait for a renewal
	a.renewals.stop()
	return a.free(ctx, within, changes)
}
