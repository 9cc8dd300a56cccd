package engine

import (
	"context"
	"errors"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/store"
)

// A change is what an update does for one request. It has an edit, or checks, or both, or neither.
type change struct {
	Request
	edit   edit          // acts on the limits that the rules give now
	checks []store.Check // act on earlier charges, by their receipts
}

func (c *change) fitsOneTransactionWith(other *change) bool {
	return c.Request.fitsOneTransactionWith(&other.Request)
}

// sendAndForgetRefusals sends the changes, and then drops the cached refusals of their subjects.
func sendAndForgetRefusals(ctx context.Context, within *timeout, changes []*change) error {
	defer forgetRefusals(changes)
	return send(ctx, within, changes)
}

// editsOnShares returns the same edits for the shares of the limiters that fall back. Checks
// are left out, because a receipt is good only in its own store.
func editsOnShares(changes []*change) (edits []*change) {
	for _, c := range changes {
		if c.edit != nil && c.fallsBack() {
			edits = append(edits, &change{Request: c.onShare(), edit: c.edit})
		}
	}
	return edits
}

// send applies the changes once: in one transaction if it can, and otherwise in one for
// each hash tag. For an update that is repeated after a failure, see delivery.go.
func send(ctx context.Context, within *timeout, changes []*change) error {
	if len(changes) == 0 {
		return nil
	}
	if allTogether(changes, (*change).fitsOneTransactionWith) {
		err := newChangeSet(changes).buildAndSend(ctx, within)
		if !errors.Is(err, store.ErrCrossShard) {
			return err
		}
	}
	return sendAcrossShards(ctx, within, changes)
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
	within.Start()
	started := *within
	errs := inParallel(len(sets), func(i int) error { return sets[i].apply(ctx, &started, sets[i].build) })
	return errors.Join(errs...)
}

// A changeSet is the part of an update that fits in one transaction.
type changeSet struct {
	transaction
	changes []*change
	// hasNoCaller says that nobody could recover from a rule's panic, so that counts as the rule's error.
	hasNoCaller bool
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
		if err := c.edit(ctx, set, &c.Request); err != nil {
			return err
		}
	}
	set.tx.Link()
	return nil
}

func (set *changeSet) buildAndSend(ctx context.Context, within *timeout) error {
	if err := set.build(ctx); err != nil {
		return err
	}
	within.Start()
	return set.apply(ctx, within, set.build)
}

// askAll returns the limits that the request's rules give now.
func (set *changeSet) askAll(ctx context.Context, r *Request) (limits []*Limit, err error) {
	if set.hasNoCaller {
		defer driver.Recover(&err)
	}
	limits = make([]*Limit, 0, len(r.Limiter.Rules))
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
