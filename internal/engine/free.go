package engine

import (
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// repeatEvery is how often a slot's renewal or release is sent after a failure. Both
// name their slot, so they are safe to repeat even if they may have run.
const repeatEvery = 200 * time.Millisecond

// free sends a release or a refund of the admission. If that fails, the slots are freed later.
func (a *Admission) free(ctx context.Context, within *timeout, changes []*change) error {
	err := update(ctx, within, changes)
	if err != nil {
		a.renewals.freeing.Do(func() { keepFreeing(within.limiter, changes) })
	}
	return err
}

// keepFreeing frees the slots of the changes that failed. It repeats that until it
// succeeds, or until they have expired, and runs no goroutine between its tries.
// Each try has the timeout of the limiter.
func keepFreeing(limiter *Limiter, changes []*change) {
	left, longestLease := failedReleases(changes)
	if len(left) == 0 {
		return
	}
	expired := time.Now().Add(longestLease)
	var try func()
	try = func() {
		began := time.Now()
		if began.After(expired) {
			return
		}
		if err := update(context.Background(), &timeout{limiter: limiter}, left); err != nil {
			left = slices.DeleteFunc(left, func(c *change) bool { return c.err == nil })
			time.AfterFunc(repeatEvery-time.Since(began), try)
		}
	}
	time.AfterFunc(repeatEvery, try)
}

// failedReleases returns new changes that have only the slots of those that failed.
func failedReleases(changes []*change) (releases []*change, longestLease time.Duration) {
	for _, c := range changes {
		if c.err == nil {
			continue
		}
		for _, check := range c.checks {
			if check.Kind == store.Slots {
				releases = append(releases, &change{Request: c.Request, checks: []store.Check{check}})
				longestLease = max(longestLease, store.Duration(check.Span))
			}
		}
	}
	return releases, longestLease
}
