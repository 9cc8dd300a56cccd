package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// Settle replaces the costs of some requests with their actual costs. A later call
// sends what certainly did not run, whatever its own costs. It does nothing if a
// request was not in the decision, or if the admission is being refunded.
//
// It reports true if it left the work to another call, and so sent nothing.
func (a *Admission) Settle(ctx context.Context, actual []Request) (skipped bool, err error) {
	changes, err := a.differences(actual)
	if err != nil {
		return false, err
	}
	return a.correct(bySettlement, changes, func(unsent []*change) error {
		// A credit goes through the limiter that was charged, and these may be newer ones.
		defer forgetRefusalsOf(actual)
		within := a.timeoutToSettle(actual)
		return updateOrFallBack(ctx, &within, unsent)
	})
}

// timeoutToSettle is that of the limiters that were given, or of the decision if a repeat names none.
func (a *Admission) timeoutToSettle(actual []Request) timeout {
	if len(actual) == 0 {
		return timeoutOf(a.requests)
	}
	return timeoutOf(actual)
}

// differences returns a change for each of the actual requests.
func (a *Admission) differences(actual []Request) ([]*change, error) {
	changes := make([]*change, len(actual))
	var matched [bounds.MaxRequests]bool
	for i := range actual {
		r := &actual[i]
		index := a.match(r)
		switch {
		case index < 0:
			return nil, fmt.Errorf("%w: the request for limiter %q was not in the decision", ErrInvalid, r.Limiter.Name)
		case matched[index]:
			return nil, RepeatError(r.Limiter)
		}
		matched[index] = true
		changes[i] = a.difference(index, r)
	}
	return changes, nil
}

// match returns the index of the request that actual settles, or -1. A limiter
// stands for an earlier one of its name, unless the decision had several.
func (a *Admission) match(actual *Request) int {
	limiter := actual.Limiter
	if only := a.onlyLimiterNamedAs(limiter); only != nil {
		limiter = only
	}
	return slices.IndexFunc(a.requests, func(r Request) bool {
		return r.Limiter.id == limiter.id && r.Subject == actual.Subject
	})
}

// onlyLimiterNamedAs returns the decision's limiter that has l's pool, prefix and
// name. It returns nil if there is none, or more than one.
func (a *Admission) onlyLimiterNamedAs(l *Limiter) (only *Limiter) {
	for i := range a.requests {
		charged := a.requests[i].Limiter
		if charged.Backend != l.Backend || charged.Scope != l.Scope {
			continue
		}
		if only != nil && only.id != charged.id {
			return nil
		}
		only = charged
	}
	return only
}

// difference returns the change that takes a request from what it was charged to its actual cost.
func (a *Admission) difference(request int, actual *Request) *change {
	charged := a.requests[request]
	switch {
	case actual.Cost > charged.Cost:
		return excess(charged, *actual)
	case actual.Cost < charged.Cost:
		return a.credit(request, charged.Cost-actual.Cost)
	}
	return &change{Request: charged}
}

// excess returns the change that charges the rest of the actual cost, to the limits
// that the actual request's rules give now. It follows the charge to the share.
func excess(charged, actual Request) *change {
	if charged.Limiter.isShare() && !actual.failsClosed() {
		actual = actual.onShare()
	}
	actual.Cost -= charged.Cost
	return &change{Request: actual, edit: chargeExcess}
}

// credit returns the change that gives some units back to the counters that were
// charged. Limits that count calls keep theirs.
func (a *Admission) credit(request int, units int64) *change {
	c := &change{Request: a.requests[request]}
	for i := range a.receipts {
		if r := &a.receipts[i]; r.request == request && !r.limit.Kind.CountsCalls() {
			c.addReceipt(r, store.Refund, units)
		}
	}
	return c
}
