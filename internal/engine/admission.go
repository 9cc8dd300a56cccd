package engine

import (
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
	correction atomic.Pointer[correction] // nil until the first refund or settlement
	renewals   *renewals                  // nil with no Concurrent slots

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
// failed open, only its slots are kept, and it must not be settled.
func (a *Admission) Init(requests []Request, d *Decision) {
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
		sameCounter := other.Limit.Key == r.Limit.Key && requests[other.Request].SameKeys(&requests[r.Request])
		if sameCounter && other.Request != r.Request && other.Receipt.Units > 0 {
			return other
		}
	}
	return nil
}

// changes returns a change for each request, which applies the action to all the
// units of its receipts of some kinds.
func (a *Admission) changes(action store.Action, chosen func(store.Kind) bool) []*change {
	changes := make([]*change, len(a.requests))
	for i, r := range a.requests {
		changes[i] = &change{Request: r}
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
