package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/limiter/limiter/internal/store"
)

var (
	errRefunded     = fmt.Errorf("%w: the result was refunded, so it cannot be settled", ErrInvalid)
	errOtherSettled = fmt.Errorf("%w: the result was settled with other requests or costs; give them all to one call of Settle", ErrInvalid)
)

// Settle replaces the costs of some requests with their actual costs. A later call must
// have the same costs. It reports false if it left the work to another call, or found none left.
func (a *Admission) Settle(ctx context.Context, actual []Request, onLoss LossFunc) (sent bool, err error) {
	changes, costs, err := a.differences(actual)
	if isFirst := a.correction.Load() == nil; err == nil && isFirst {
		err = checkLogsOfUpdate(ctx, changes)
	}
	if err != nil {
		return false, err
	}
	within := a.timeoutToSettle(actual)
	d := newDelivery(ctx, within.limiter, changes, onLoss)
	for _, r := range actual {
		if r.Limiter.refusals != nil { // a credit goes through the limiter that was charged, and this may be a newer one
			r.ownSubject()
			d.alsoCached = append(d.alsoCached, r)
		}
	}
	switch c := a.correct(&correction{d, costs}); {
	case c.isRefund():
		return false, errRefunded
	case !slices.Equal(c.costs, costs):
		return false, errOtherSettled
	default:
		return c.try(ctx, &within)
	}
}

// timeoutToSettle is that of the limiters that were given, or of the decision if there are none.
func (a *Admission) timeoutToSettle(actual []Request) timeout {
	if len(actual) == 0 {
		return timeoutOf(a.requests)
	}
	return timeoutOf(actual)
}

// differences returns a change for each of the actual requests, and the costs as a correction keeps them.
func (a *Admission) differences(actual []Request) (changes []*change, costs []int64, err error) {
	changes = make([]*change, len(actual))
	costs = slices.Repeat([]int64{notSettled}, len(a.requests))
	for i := range actual {
		r := &actual[i]
		index := a.match(r)
		switch {
		case index < 0:
			return nil, nil, fmt.Errorf("%w: the request for limiter %q was not in the decision", ErrInvalid, r.Limiter.Name)
		case costs[index] != notSettled:
			return nil, nil, RepeatError(r.Limiter)
		}
		costs[index] = r.Cost
		changes[i] = a.difference(index, r)
	}
	return changes, costs, nil
}

// match returns the index of the request that actual settles, or -1. A limiter
// stands for an earlier one of its name, unless the decision had several.
func (a *Admission) match(actual *Request) int {
	limiter := actual.Limiter
	if only := a.onlyLimiterNamedAs(limiter); only != nil {
		limiter = only
	}
	return slices.IndexFunc(a.requests, func(r Request) bool {
		return r.Limiter.Owner == limiter.Owner && r.Subject == actual.Subject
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
		if only != nil && only.Owner != charged.Owner {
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
		return a.excess(request, *actual)
	case actual.Cost < charged.Cost:
		return a.credit(request, charged.Cost-actual.Cost)
	}
	return &change{Request: charged}
}

// excess returns the change that charges the rest of the actual cost, to the limits
// that the actual request's rules give now. It follows the charge to the share.
func (a *Admission) excess(request int, actual Request) *change {
	charged := a.requests[request]
	if charged.Limiter.isShare() && !actual.failsClosed() {
		actual = actual.onShare()
	}
	actual.Cost -= charged.Cost
	return &change{Request: actual, edit: func(ctx context.Context, set *changeSet, r *Request) error {
		limits, err := set.askAll(ctx, r)
		if err != nil { // the work is done, so it is paid for even if a rule would now forbid it
			limits = a.limitsCharged(request)
		}
		for _, limit := range limits {
			if !limit.Kind.CountsCalls() { // those have counted this call already
				set.add(r, limit, store.Charge)
			}
		}
		return nil
	}}
}

func (a *Admission) limitsCharged(request int) (limits []*Limit) {
	for i := range a.receipts {
		if r := &a.receipts[i]; r.request == request {
			limits = append(limits, &Limit{Limit: *r.limit})
		}
	}
	return limits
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
