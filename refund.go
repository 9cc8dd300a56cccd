package limiter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// Refund undoes the admission, for work that was not done. It acts once across
// all copies of the result and, if it fails, is not tried again. It runs even
// if ctx is already cancelled, within the limiter's timeout. It does nothing
// for a refusal, a degraded result or a Peek.
//
// It never credits a later window, or a bucket that has been full since. A
// window refunded to zero is closed. If another limiter has reset the subject
// meanwhile, a calendar counter that was started again can be credited.
func (r Result) Refund(ctx context.Context) error { return r.charged.refund(ctx) }

// refund gives back what the decision charged, and starts the pauses with it.
func (d *decision) refund(ctx context.Context, pauses ...ledger.Entry) error {
	if ctx == nil {
		return errNilContext
	}
	if d == nil || d.refunded.Swap(true) {
		return nil
	}
	began := time.Now()
	charges := d.charges(d.outcomes)
	for i := range charges {
		charges[i] = slices.DeleteFunc(charges[i], d.wasReset)
	}
	if last := len(charges) - 1; last >= 0 {
		charges[last] = append(charges[last], pauses...)
	}
	err := d.giveBack(ctx, charges)
	for i := range d.parts {
		d.parts[i].notify(ctx, string(ledger.Refund), began, new(Result), err)
	}
	return err
}

// charges returns what each of the outcomes paid.
func (d *decision) charges(outcomes []ledger.Outcome) [][]ledger.Entry {
	charges := make([][]ledger.Entry, len(outcomes))
	for i := range outcomes {
		charges[i] = outcomes[i].Charges(time.Since(d.asked))
	}
	return charges
}

// giveBack refunds each list of charges in one atomic step.
func (d *decision) giveBack(ctx context.Context, charges [][]ledger.Entry) error {
	ctx = context.WithoutCancel(ctx)
	var errs []error
	for _, entries := range charges {
		errs = append(errs, explain(ctx, d.lead.ledger.Refund(ctx, entries)))
	}
	for i := range d.parts {
		d.parts[i].limiter.refusals.invalidate(d.parts[i].subject)
	}
	return errors.Join(errs...)
}

// wasReset reports whether the charge's own limiter has cleared it since.
func (d *decision) wasReset(charge ledger.Entry) bool {
	return slices.ContainsFunc(d.parts, func(p part) bool {
		l := p.limiter
		return l.scope == charge.Scope && l.role == charge.Role && p.subject == charge.Subject && l.resets.has(p.subject, p.resets)
	})
}

// A resetLog holds the subjects of a limiter's latest resets. A counter is a
// plain integer, so Redis cannot always tell one that was reset and charged
// again from the one that a refund is for.
type resetLog struct {
	count    atomic.Uint64
	mu       sync.Mutex
	subjects []string // oldest first
}

const resetsKept = 256

func (r *resetLog) add(subject string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.subjects = append(r.subjects[max(0, len(r.subjects)+1-resetsKept):], subject)
	r.count.Add(1)
}

// has reports whether subject is among the resets that followed the first n.
func (r *resetLog) has(subject string, n uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := min(r.count.Load()-n, uint64(len(r.subjects)))
	return slices.Contains(r.subjects[len(r.subjects)-int(since):], subject)
}
