package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A transaction turns the answers of rules into checks, and applies them to a store.
type transaction struct {
	store store.Store
	clock Clock
	tx    store.Tx
	out   store.Outcome
}

// clearChecks removes all checks, so that the transaction can be built.
func (t *transaction) clearChecks() {
	clear(t.tx.Checks)
	t.tx.Checks = t.tx.Checks[:0]
	t.tx.From, t.tx.To = -store.Forever, store.Forever
}

// ask returns the limit that a rule of the request gives now, or nil if it gives none.
func (t *transaction) ask(ctx context.Context, r *Request, rule int) (*Limit, error) {
	limit, err := r.Limiter.Rules[rule].Ask(ctx, r.Subject, &t.clock)
	if err != nil {
		return nil, fmt.Errorf("limiter: rule %d of %q: %w", rule+1, r.Limiter.Name, err)
	}
	return limit, nil
}

// add adds a check that applies the action to a limit of the request, and returns it.
func (t *transaction) add(r *Request, limit *Limit, action store.Action) *store.Check {
	if limit.dependsOnTime() {
		t.requireClockIn(limit.Start, limit.Start+limit.Span)
	}
	t.tx.Checks = append(t.tx.Checks, store.Check{Limit: &limit.Limit, Subject: r.Stored, Cost: r.costTo(limit), Action: action})
	return &t.tx.Checks[len(t.tx.Checks)-1]
}

// dependsOnTime reports whether the limit is a Between that was chosen for the time that its rule got.
func (l *Limit) dependsOnTime() bool { return l.Kind == store.Between && l.Source != Constant }

// requireClockIn makes the transaction stale unless the store's clock is in
// [start, end). A rule may get the store's time, and still give a span that starts
// later or has ended. Asking it again would not help, so that span is accepted.
func (t *transaction) requireClockIn(start, end int64) {
	now := t.clock.Now().UnixMilli()
	if !t.clock.fromStore || now >= start {
		t.tx.From = max(t.tx.From, start)
	}
	if !t.clock.fromStore || now < end {
		t.tx.To = min(t.tx.To, end)
	}
}

// maxAsks is how often the rules are asked before the store's clock must agree with them.
const maxAsks = 5

var errDrift = errors.New("limiter: a rule's Between keeps missing Redis's clock; its edges must not drift with now")

// apply sends the transaction to the store. If it is stale, the store has done
// nothing. Then build asks the rules again, with the store's time, and the
// transaction is sent again, within the same timeout.
//
// After an error, the store may still be reading t.tx.
func (t *transaction) apply(ctx context.Context, within *timeout, build func(context.Context) error) error {
	t.tx.Owner = within.limiter.Owner
	t.tx.Timeout = within.Timeout
	for asks := 1; ; asks++ {
		if len(t.tx.Checks) == 0 && t.tx.Code == nil { // the answer of any store is known
			t.out = store.Outcome{Admitted: true, Readings: t.out.Readings[:0]}
			return nil
		}
		if err := t.store.Apply(ctx, &t.tx, &t.out); err != nil {
			return publicError(ctx, err)
		}
		if !t.out.Stale {
			return nil
		}
		if asks == maxAsks {
			return errDrift
		}
		t.clock = Clock{now: time.UnixMilli(t.out.Now), fromStore: true}
		if err := build(ctx); err != nil {
			return err
		}
	}
}
