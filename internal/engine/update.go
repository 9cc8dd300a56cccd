package engine

import (
	"context"
	"errors"

	"github.com/limiter/limiter/internal/store"
)

// A change is what an update does for one request. It has an edit, or checks, or neither.
type change struct {
	Request
	edit   edit          // acts on the limits that the rules give now
	checks []store.Check // act on earlier charges, by their receipts

	// These say what became of it.
	err      error // of its last transaction
	sent     bool  // it has run, or may have; one that Redis refused counts as unsent
	fellBack bool  // its edit was made on the share
}

func (c *change) fitsOneTransactionWith(other *change) bool {
	return c.Request.fitsOneTransactionWith(&other.Request)
}

// update sends the changes, and then drops the cached refusals of their subjects.
func update(ctx context.Context, within *timeout, changes []*change) error {
	defer forgetRefusals(changes)
	return send(ctx, within, changes)
}

// updateOrFallBack is update, except that an edit that meets an outage is made on
// the share, once. The caller still gets the outage as its error.
func updateOrFallBack(ctx context.Context, within *timeout, changes []*change) error {
	err := update(ctx, within, changes)
	var missed []*change
	for _, c := range changes {
		if isOutage(c.err) && !c.fellBack {
			c.fellBack = true
			missed = append(missed, c)
		}
	}
	_ = send(ctx, within, editsOnShares(missed))
	return err
}

// editsOnShares returns the same edits for the shares of the limiters that fall
// back. Checks are left out, because a receipt is good only in its own store.
func editsOnShares(changes []*change) (edits []*change) {
	for _, c := range changes {
		if c.edit != nil && c.fallsBack() {
			edits = append(edits, &change{Request: c.onShare(), edit: c.edit})
		}
	}
	return edits
}

// send is the path of every update. It applies the changes: in one transaction if
// it can, and otherwise in one for each hash tag. It notes in each what became of it.
func send(ctx context.Context, within *timeout, changes []*change) error {
	if len(changes) == 0 {
		return nil
	}
	if allTogether(changes, (*change).fitsOneTransactionWith) {
		err := sendInOneTransaction(ctx, within, changes)
		if !errors.Is(err, store.ErrCrossShard) {
			return err
		}
	}
	return sendAcrossShards(ctx, within, changes)
}

func sendInOneTransaction(ctx context.Context, within *timeout, changes []*change) error {
	set := newChangeSet(changes)
	if err := set.build(ctx); err != nil {
		return err
	}
	within.start()
	return set.send(ctx, within)
}

// sendAcrossShards sends to all shards at the same time. One that fails does not stop the others.
func sendAcrossShards(ctx context.Context, within *timeout, changes []*change) error {
	var sets []*changeSet
	for _, group := range split(changes, (*change).fitsOneTransactionWith) {
		set := newChangeSet(group)
		if err := set.build(ctx); err != nil {
			return err
		}
		sets = append(sets, set)
	}
	within.start()
	started := *within
	errs := inParallel(len(sets), func(i int) error { return sets[i].send(ctx, &started) })
	return errors.Join(errs...)
}

// A changeSet is the part of an update that fits in one transaction.
type changeSet struct {
	transaction
	changes []*change
}

func newChangeSet(changes []*change) *changeSet {
	set := &changeSet{changes: changes}
	set.store = changes[0].Limiter.store
	set.tx.Op = store.Update
	return set
}

// build makes a transaction of the changes. A counter that several of them touch is changed once.
func (set *changeSet) build(ctx context.Context) error {
	set.clearChecks()
	for _, c := range set.changes {
		set.tx.Checks = append(set.tx.Checks, c.checks...)
		if c.edit == nil {
			continue
		}
		limits, err := set.askAll(ctx, &c.Request)
		if err != nil {
			return err
		}
		if err := c.edit(&set.transaction, &c.Request, limits); err != nil {
			return err
		}
	}
	set.tx.Link()
	return nil
}

// askAll returns the limits that the request's rules give now.
func (set *changeSet) askAll(ctx context.Context, r *Request) ([]*Limit, error) {
	limits := make([]*Limit, 0, len(r.Limiter.Rules))
	for rule := range r.Limiter.Rules {
		limit, err := set.ask(ctx, r, rule)
		if err != nil {
			return nil, err
		}
		if limit != nil {
			limits = append(limits, limit)
		}
	}
	return limits, nil
}

// send applies the set, which is built, and notes the result in its changes.
func (set *changeSet) send(ctx context.Context, within *timeout) error {
	err := set.apply(ctx, within, set.build)
	sent := err == nil || set.inDoubt
	for _, c := range set.changes {
		c.err, c.sent = err, sent
	}
	return err
}
