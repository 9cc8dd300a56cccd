package limiter

import (
	"context"
	"slices"

	"github.com/limiter/limiter/internal/ledger"
)

// askEachShard is ask where one script cannot reach every subject. It charges
// them in order, and gives all back if one refuses or fails.
func (d *decision) askEachShard(ctx context.Context) error {
	groups := d.groups()
	var outage error
	for i, group := range groups {
		var code *ledger.Code
		op := ledger.Allow
		if d.code != nil && i == len(groups)-1 {
			op, code = d.op, d.code
		}
		admitted, err := d.askGroup(ctx, op, group, code)
		if err != nil && d.failsOpen(err) {
			outage = err // the shards that can be reached still have their say
			continue
		}
		if err != nil {
			d.rollBack(ctx, d.outcomes)
			return err
		}
		if admitted {
			continue
		}

		// The result needs every rule's state, and the longest wait of all.
		d.rollBack(ctx, d.outcomes[:len(d.outcomes)-1])
		for _, other := range slices.Delete(groups, i, i+1) {
			if _, err := d.askGroup(ctx, ledger.Peek, other, nil); err != nil && !isOutage(err) {
				return err
			}
		}
		return nil
	}
	return outage
}

// groups returns the indexes of the parts, gathered by hash tag. The group of
// the last part, where a code's recipient stands, comes last.
func (d *decision) groups() [][]int {
	var groups [][]int
	for i, p := range d.parts {
		group := []int{i}
		if k := slices.IndexFunc(groups, func(g []int) bool { return d.parts[g[0]].sameKeys(p.Request) }); k >= 0 {
			group = slices.Concat(groups[k], group)
			groups = slices.Delete(groups, k, k+1)
		}
		groups = append(groups, group)
	}
	return groups
}

// askGroup is ask for the parts with the given indexes. If it fails, they have
// no statuses.
func (d *decision) askGroup(ctx context.Context, op ledger.Op, group []int, code *ledger.Code) (admitted bool, err error) {
	parts := make([]part, len(group))
	for i, index := range group {
		parts[i].Request, d.parts[index].rules = d.parts[index].Request, nil
	}
	if err := d.ask(ctx, op, parts, code); err != nil {
		return false, err
	}
	for i, index := range group {
		d.parts[index].rules = parts[i].rules
	}
	var res Result
	conclude(&res, parts)
	return res.Allowed, nil
}

// rollBack refunds outcomes. A caller who gives up does not wait for it. If it
// fails the units stay charged, which refuses too much and is safe.
func (d *decision) rollBack(ctx context.Context, outcomes []ledger.Outcome) {
	charges := d.charges(outcomes)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = d.giveBack(ctx, charges)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
