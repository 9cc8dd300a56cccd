package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/limiter/limiter/internal/store"
)

// An Admission is what a decision charged. It is safe for concurrent use, and
// must not be copied. Give its refunds and settlements a context that never ends.
type Admission struct {
	// requests have the limiter that was charged, which in an outage is a share.
	requests   []Request
	receipts   []receipt
	failedOpen bool
	ended      atomic.Bool // by a refund or a settlement
	renewals   *renewals   // nil with no Concurrent slots

	// Room for the usual decision, so that it needs no other allocation.
	oneRequest [1]Request
	oneReceipt [1]receipt
}

// A receipt is what one request's counter was charged.
type receipt struct {
	store.Receipt
	limit   *store.Limit
	request int // the index of the request
}

// Init makes a the admission of a decision that is Charged. If the decision
// failed open, only its slots are kept.
func (a *Admission) Init(requests []Request, d *Decision) {
	a.failedOpen = d.FailedOpen
	a.requests = append(a.oneRequest[:0], requests...)
	for _, i := range d.onShare {
		a.requests[i] = requests[i].onShare()
	}
	a.receipts = slices.Grow(a.oneReceipt[:0], len(d.Readings))
	for i := range d.Readings {
		payer := d.payerOf(&d.Readings[i], requests)
		if payer == nil {
			continue
		}
		if payer.Limit.Kind == store.Slots {
			a.addLease(store.Duration(payer.Limit.Span))
		} else if d.FailedOpen {
			continue
		}
		a.receipts = append(a.receipts, receipt{payer.Receipt, payer.Limit, d.Readings[i].Request})
	}
}

// payerOf returns the reading that has the receipt for r's counter. That is r
// itself, or a reading of another request on the same counter, or nil.
func (d *Decision) payerOf(r *Reading, requests []Request) *Reading {
	if r.Receipt.Units > 0 {
		return r
	}
	for i := range d.Readings {
		other := &d.Readings[i]
		sameCounter := other.Limit.Key == r.Limit.Key && requests[other.Request].SameTag(&requests[r.Request])
		if sameCounter && other.Request != r.Request && other.Receipt.Units > 0 {
			return other
		}
	}
	return nil
}

// FailedOpen reports whether the decision failed open, so that there is nothing to settle.
func (a *Admission) FailedOpen() bool { return a.failedOpen }

// Refund gives back every charge, and ends the hold. It reports false, and does
// nothing, if the admission has been refunded or settled before.
func (a *Admission) Refund(ctx context.Context) (acted bool, err error) {
	return a.refund(ctx, a.changes(store.Refund, anyKind))
}

// RefundCode is Refund for a code that was issued. It also starts the cooldown
// of the last request, which the decision only read.
func (a *Admission) RefundCode(ctx context.Context) (acted bool, err error) {
	changes := a.changes(store.Refund, anyKind)
	changes[len(changes)-1].edit = startCooldown
	return a.refund(ctx, changes)
}

func (a *Admission) refund(ctx context.Context, changes []change) (acted bool, err error) {
	if a.ended.Swap(true) {
		return false, nil
	}
	within := timeoutOf(a.requests)
	within.start() // before stop, which may wait for a renewal
	if a.renewals != nil {
		a.renewals.stop()
	}
	_, err = update(ctx, &within, changes)
	return true, err
}

// changes returns a change for each request, which applies the action to all the
// units of its receipts of some kinds.
func (a *Admission) changes(action store.Action, chosen func(store.Kind) bool) []change {
	changes := make([]change, len(a.requests))
	for i, r := range a.requests {
		changes[i].Request = r
	}
	for i := range a.receipts {
		if r := &a.receipts[i]; chosen(r.limit.Kind) {
			changes[r.request].addReceipt(r, action, r.Units)
		}
	}
	return changes
}

func anyKind(store.Kind) bool { return true }

// addReceipt adds a check that applies the action to some units of a receipt.
func (c *change) addReceipt(r *receipt, action store.Action, units int64) {
	c.checks = append(c.checks, store.Check{Limit: r.limit, Subject: c.Stored, Action: action, Cost: units, Receipt: &r.Receipt})
}

// Settle replaces the costs of some requests with their actual costs. It reports
// false, and does nothing, if a request was not in the decision, or if the
// admission has been refunded or settled before.
func (a *Admission) Settle(ctx context.Context, actual []Request) (acted bool, err error) {
	changes := make([]change, len(actual))
	for i := range actual {
		changes[i], err = a.difference(&actual[i])
		if err != nil {
			return false, err
		}
	}
	if a.ended.Swap(true) {
		return false, nil
	}
	if len(actual) == 0 {
		return true, nil
	}
	within := timeoutOf(actual)
	return true, updateOrFallBack(ctx, &within, changes)
}

// difference returns the change that takes a request from what it was charged to
// its actual cost. An excess goes to the limits that the rules give now, and a
// credit to the counters that were charged.
func (a *Admission) difference(actual *Request) (change, error) {
	index := slices.IndexFunc(a.requests, func(r Request) bool {
		return r.Limiter.id == actual.Limiter.id && r.Subject == actual.Subject
	})
	if index < 0 {
		return change{}, fmt.Errorf("%w: the request for limiter %q was not in the decision", ErrInvalid, actual.Limiter.Name)
	}
	charged := a.requests[index]
	switch {
	case actual.Cost > charged.Cost:
		excess := charged
		excess.Cost = actual.Cost - charged.Cost
		return change{Request: excess, edit: chargeExcess}, nil
	case actual.Cost < charged.Cost:
		return a.credit(index, charged.Cost-actual.Cost), nil
	}
	return change{Request: charged}, nil
}

// credit returns the change that gives some units of a request back. Limits that count calls keep theirs.
func (a *Admission) credit(request int, units int64) change {
	c := change{Request: a.requests[request]}
	for i := range a.receipts {
		if r := &a.receipts[i]; r.request == request && !r.limit.Kind.CountsCalls() {
			c.addReceipt(r, store.Refund, units)
		}
	}
	return c
}
