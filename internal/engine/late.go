package engine

import (
	"context"
	"slices"

	"github.com/limiter/limiter/internal/store"
)

// refundLateReply follows a step that got an error. If the store's answer can still come,
// it waits for that in the background, and refunds the charges of the chosen kinds.
//
// A decision with a code is never refunded so, or hanging up would buy guesses.
func (s *step) refundLateReply(ctx context.Context, chosen func(store.Kind) bool) {
	late := s.out.Late
	if late == nil || s.query.op != store.Allow {
		return
	}
	requests := slices.Clone(s.query.requests) // the caller uses its list again
	for i := range requests {
		requests[i].ownSubject()
	}
	limiter := timeoutOf(requests).limiter
	limiter.Backend.work.startUntil(late.Due, func() {
		refunds := s.tx.Uncharge(&store.Outcome{Readings: late.Readings()})
		refunds = slices.DeleteFunc(refunds, func(c store.Check) bool { return !chosen(c.Kind) })
		if len(refunds) > 0 {
			startRefund(ctx, limiter, refundsOf(requests, refunds), func() {})
		}
	})
}

// refundReplaced is refundLateReply for the step that s has replaced in an outage, if any. It acts once.
func (s *step) refundReplaced(ctx context.Context, chosen func(store.Kind) bool) {
	if s.replaced != nil {
		s.replaced.refundLateReply(ctx, chosen)
		s.replaced = nil
	}
}

// endReplaced follows a decision that was made in an outage. If it admits, the work is
// done, so a late reply from the store keeps all its charges but the slots.
func (s *step) endReplaced(ctx context.Context, admitted bool) {
	if admitted {
		s.refundReplaced(ctx, isSlots)
	} else {
		s.refundReplaced(ctx, anyKind)
	}
}
