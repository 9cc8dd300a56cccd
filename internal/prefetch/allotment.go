package prefetch

import (
	"slices"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// An allotment is units that are charged to a counter in advance. All its methods
// need the lock of the counter's row.
type allotment struct {
	counter
	limit   *store.Limit
	subject string
	size    int64
	sent    instant // when its fetch was sent
	state   state

	// Its refund is sent on the terms of the call that fetched it.
	owner   uint64
	timeout time.Duration

	// These are set when it arrives.
	left    int64
	used    int64 // the units in use by the store's last answer, with those that are left
	receipt store.Receipt
	refill  instant // when the store has more room
	expires instant
	timer   *time.Timer
}

type state uint8

const (
	fetching state = iota
	live
	ended
)

// currentAllotment returns the counter's allotment, or nil. It needs the row's lock.
func (c counter) currentAllotment() *allotment {
	for _, a := range c.row.allotments {
		if a.hash == c.hash {
			return a
		}
	}
	return nil
}

// startFetch gives a counter with no allotment one that a check of tx is about to fetch. It needs the row's lock.
func (c counter) startFetch(tx *store.Tx, check *store.Check, size int64, now instant) *allotment {
	a := &allotment{
		counter: c, limit: check.Limit, size: size, sent: now, owner: tx.Owner, timeout: tx.Timeout.Length,
		subject: strings.Clone(check.Subject), // it may be a slice of a whole request
	}
	c.row.allotments = append(c.row.allotments, a)
	return a
}

// arrive takes the allotment from the reading of its fetch, which was admitted.
func (a *allotment) arrive(r *store.Reading, storeTime int64, now instant) {
	a.receipt, a.used = r.Receipt, r.Used
	if a.state == ended { // by an update, which may have run after the fetch
		a.startRefund(a.size)
		return
	}
	a.state, a.left = live, a.size
	a.refill = now + store.Duration(r.Refill)
	a.expires = a.sent + a.life(r, storeTime)
	a.timer = time.AfterFunc(a.expires-now, func() {
		a.row.mu.Lock()
		defer a.row.mu.Unlock()
		a.end()
	})
}

// life returns how long the allotment can be spent, from when its fetch was sent.
// The store answered after that, so this is over before the window is.
func (a *allotment) life(r *store.Reading, storeTime int64) time.Duration {
	life := lifeOf(a.limit)
	if a.limit.Kind == store.Bucket {
		return life
	}
	ttl := r.Refill
	if a.limit.Kind == store.Between { // its key can outlive its span
		ttl = min(ttl, a.limit.Start+a.limit.Span-storeTime)
	}
	return min(life, store.Duration(ttl-1)) // the store's clock counts whole milliseconds
}

// isLiveFor reports whether the allotment has arrived, and was fetched for the limit that the check has.
func (a *allotment) isLiveFor(c *store.Check) bool {
	sameLimit := a.limit == c.Limit || (a.limit.Key == c.Key && a.limit.Shape == c.Shape)
	return a.state == live && sameLimit && a.subject == c.Subject
}

func (a *allotment) canPay(c *store.Check, now instant) bool {
	return a.isLiveFor(c) && a.left >= c.Cost && now < a.expires
}

// spend pays some units, and returns their receipt.
func (a *allotment) spend(units int64) store.Receipt {
	a.left -= units
	return a.receiptFor(units)
}

// read gives a check that is not sent the reading that the store would give.
func (a *allotment) read(r *store.Reading, now instant) {
	r.Used = a.used
	r.Refill = max(store.Span(a.refill-now), 1) // a bucket may have refilled since
	a.discount(r)
}

// receiptFor returns the receipt for a part of the allotment's charge. One for the
// whole charge would let each refund give back the units of the other calls too.
func (a *allotment) receiptFor(units int64) store.Receipt {
	receipt := a.receipt
	receipt.Units = units
	return receipt
}

// discount takes the units that are left out of a reading that counts them as used.
// A bucket may have refilled them since, so at least the check's own units stay.
func (a *allotment) discount(r *store.Reading) {
	r.Used = max(r.Used-a.left, r.Receipt.Units)
	if r.Used == 0 {
		r.Refill = 0
	}
}

// takeBack undoes spend.
func (a *allotment) takeBack(units int64) {
	if a.state == ended {
		a.startRefund(units)
		return
	}
	a.left += units
}

// end takes the allotment from its counter, and starts to refund what is left.
func (a *allotment) end() {
	if a.state == live {
		a.timer.Stop()
	}
	a.state = ended
	a.row.allotments = slices.DeleteFunc(a.row.allotments, func(other *allotment) bool { return other == a })
	if a.left > 0 {
		a.startRefund(a.left)
		a.left = 0
	}
}
