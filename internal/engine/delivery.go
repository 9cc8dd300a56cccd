package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A delivery is an update that is applied exactly once: a settlement, a refund, or the release
// of slots. After a failure, the pool repeats it (pending.go, repeat.go) until it succeeds or is given up.
//
// It starts as one part (part.go), which splits if its subjects are on several shards.
type delivery struct {
	ctx     context.Context // for the rules; it never ends
	limiter *Limiter        // has the timeout, and the backend
	began   time.Time
	era     era
	whole   part

	// alsoCached has more requests whose cached refusals are dropped: a limiter may have been made again since the decision.
	alsoCached []Request
	// onLoss, if set, hears that the pool has given the update up, when no caller can be told.
	onLoss   LossFunc
	lossTold sync.Once
}

// A LossFunc is told that an update which began at some time has been given up.
type LossFunc func(began time.Time, err error)

// newDelivery returns a delivery of the changes. Give it a context that never ends.
func newDelivery(ctx context.Context, limiter *Limiter, changes []*change, onLoss LossFunc) *delivery {
	for _, c := range changes {
		c.ownSubject()
		for i := range c.checks {
			c.checks[i].Subject = c.Stored
		}
	}
	d := &delivery{ctx: ctx, limiter: limiter, began: time.Now(), era: limiter.Backend.work.now(), onLoss: onLoss}
	d.whole.init(d, changes)
	return d
}

// try is a caller's attempt. It returns nil only if all of the update has been applied,
// and reports false if it left the work to another call, or found none left.
func (d *delivery) try(ctx context.Context, within *timeout) (sent bool, err error) {
	work := &d.limiter.Backend.work
	work.add(d.era)
	defer work.done(d.era)
	return d.whole.try(ctx, within)
}

func (d *delivery) tellLoss(err error) {
	if d.onLoss != nil {
		d.lossTold.Do(func() { d.onLoss(d.began, err) })
	}
}

// startRefund delivers refunds that no caller has asked for, on another goroutine. It calls
// tried after the first attempt. The limiter has the timeout.
func startRefund(ctx context.Context, limiter *Limiter, changes []*change, tried func()) {
	ctx = context.WithoutCancel(ctx)
	d := newDelivery(ctx, limiter, changes, func(began time.Time, err error) {
		for _, c := range changes {
			if tell := c.Limiter.OnLostRefund; tell != nil {
				tell(ctx, c.Subject, began, err)
			}
		}
	})
	limiter.Backend.work.start(func() {
		defer tried()
		within := limiter.newTimeout()
		if _, err := d.try(ctx, &within); errors.Is(err, ErrNever) {
			d.tellLoss(err)
		}
	})
}

// refundsOf returns a change for each request that has any of the refunds.
func refundsOf(requests []Request, refunds []store.Check) (changes []*change) {
	for i, refund := range refunds {
		if i == 0 || refund.Request != refunds[i-1].Request { // the checks of a request follow each other
			changes = append(changes, &change{Request: requests[refund.Request]})
		}
		last := changes[len(changes)-1]
		last.checks = append(last.checks, refund)
	}
	return changes
}
