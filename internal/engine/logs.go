package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// A Sliding log stores every unit, and Redis serves nobody else meanwhile. So the units that
// one call adds to all its logs have a bound.

var errTooManyLogged = fmt.Errorf("%w: one call may add at most %d units to its Sliding rules together; use Window or Bucket for large costs",
	ErrInvalid, bounds.MaxLoggedInCall)

// loggedUnits returns how many units the checks would add to logs.
func loggedUnits(checks []store.Check) (units int64) {
	for i := range checks {
		if c := &checks[i]; c.Kind == store.Sliding && c.Action != store.Refund && !c.SharesKey {
			units += min(c.Cost, bounds.MaxLogged)
		}
	}
	return units
}

// checkLogsOf returns an error if the steps, which are built, are over the bound.
func checkLogsOf(steps ...*step) error {
	var units int64
	for _, s := range steps {
		units += loggedUnits(s.tx.Checks)
	}
	mayBeNever := func(s *step) bool { return s.tooCostly != nil } // that error comes first
	if units > bounds.MaxLoggedInCall && !slices.ContainsFunc(steps, mayBeNever) {
		return errTooManyLogged
	}
	return nil
}

// checkLogsOfUpdate returns an error if the changes are over the bound.
// It asks the rules only if they are so many, and the costs so high, that they could be.
func checkLogsOfUpdate(ctx context.Context, changes []*change) error {
	var most int64
	for _, c := range changes {
		if c.edit != nil {
			most += int64(len(c.Limiter.Rules)) * min(c.Cost, bounds.MaxLogged)
		}
	}
	if most <= bounds.MaxLoggedInCall {
		return nil
	}
	set := newChangeSet(changes)
	if err := set.build(ctx); err != nil {
		return err
	}
	if loggedUnits(set.tx.Checks) > bounds.MaxLoggedInCall {
		return errTooManyLogged
	}
	return nil
}
