package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/limiter/limiter/internal/store"
)

// Charge adds the request's cost to its limits, even beyond them.
func Charge(ctx context.Context, r Request) error {
	if r.Cost == 0 {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	changes := editOf(r, charge)
	if err := checkLogsOfUpdate(ctx, changes); err != nil {
		return err
	}
	return restrict(ctx, changes)
}

// Block refuses the request's subject for at least a span, in milliseconds.
func Block(ctx context.Context, r Request, span int64) error {
	return restrict(context.WithoutCancel(ctx), editOf(r, blockFor(span)))
}

// Reset deletes the request's counters.
func Reset(ctx context.Context, r Request) error { return ResetAll(ctx, []Request{r}) }

// ResetAll is Reset for several requests.
func ResetAll(ctx context.Context, requests []Request) error { return deleteKeys(ctx, requests, reset) }

// Unblock deletes the block of the request's subject.
func Unblock(ctx context.Context, r Request) error { return deleteKeys(ctx, []Request{r}, unblock) }

func editOf(r Request, e limitsEdit) []*change {
	return []*change{{Request: r, edit: e.onCurrentLimits}}
}

// restrict sends one request's edit that takes room away. That follows work that is done, so give
// it a context that never ends. The share gets the edit only in an outage.
func restrict(ctx context.Context, changes []*change) error {
	within := changes[0].Limiter.newTimeout()
	err := sendAndForgetRefusals(ctx, &within, changes)
	if isOutage(err) {
		_ = sendAndForgetRefusals(ctx, &within, editsOnShares(changes)) // the caller gets the outage either way
	}
	return err
}

// deleteKeys makes an edit that gives all the room back. The shares always get it
// too, so that nothing comes back in the next outage. Only a rule can fail there.
func deleteKeys(ctx context.Context, requests []Request, e limitsEdit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	changes := make([]*change, len(requests))
	for i, r := range requests {
		changes[i] = &change{Request: r, edit: e.onCurrentLimits}
	}
	onShares, onStore := timeoutOf(requests), timeoutOf(requests)
	if err := send(ctx, &onShares, editsOnShares(changes)); err != nil {
		return err
	}
	return sendAndForgetRefusals(ctx, &onStore, changes)
}

// An edit asks the request's rules, and adds checks to the set.
type edit func(ctx context.Context, set *changeSet, r *Request) error

// A limitsEdit adds checks to t for some of a request's limits.
type limitsEdit func(t *transaction, r *Request, limits []*Limit) error

// onCurrentLimits is the edit that applies e to the limits that the rules give now.
func (e limitsEdit) onCurrentLimits(ctx context.Context, set *changeSet, r *Request) error {
	limits, err := set.askAll(ctx, r)
	if err != nil {
		return err
	}
	return e(&set.transaction, r, limits)
}

// charge leaves out blocks, which are never charged, and slots, which nobody could release.
func charge(t *transaction, r *Request, limits []*Limit) error {
	for _, limit := range limits {
		if limit.Kind != store.Block && limit.Kind != store.Slots {
			t.add(r, limit, store.Charge)
		}
	}
	return nil
}

// reset leaves out blocks, which only unblock ends.
func reset(t *transaction, r *Request, limits []*Limit) error {
	for _, limit := range limits {
		if limit.Kind != store.Block {
			t.add(r, limit, store.Reset)
		}
	}
	return nil
}

// startCooldown is for a request whose limits are all cooldowns.
func startCooldown(t *transaction, r *Request, limits []*Limit) error {
	for _, limit := range limits {
		t.add(r, limit, store.Extend)
	}
	return nil
}

func blockFor(span int64) limitsEdit {
	return func(t *transaction, r *Request, limits []*Limit) error {
		blocklist, err := findBlocklist(r, limits)
		if err != nil {
			return err
		}
		block := *blocklist
		block.Span = span
		t.add(r, &block, store.Extend)
		return nil
	}
}

func unblock(t *transaction, r *Request, limits []*Limit) error {
	blocklist, err := findBlocklist(r, limits)
	if err != nil {
		return err
	}
	t.add(r, blocklist, store.Reset)
	return nil
}

// findBlocklist returns the first Blocklist. Any others have the same key.
func findBlocklist(r *Request, limits []*Limit) (*Limit, error) {
	i := slices.IndexFunc(limits, func(limit *Limit) bool { return limit.Kind == store.Block })
	if i < 0 {
		return nil, fmt.Errorf("%w: the policy of %q has no Blocklist", ErrInvalid, r.Limiter.Name)
	}
	return limits[i], nil
}
