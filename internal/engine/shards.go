package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// answerAcrossShards makes a decision in one step for each hash tag.
func answerAcrossShards(ctx context.Context, q *query, within *timeout, d *Decision) error {
	var steps []*step
	for _, group := range q.groupsInOrder() {
		s := new(step)
		s.init(q, group)
		if err := s.build(ctx); err != nil {
			return err
		}
		steps = append(steps, s)
	}
	if err := checkLogsOf(steps...); err != nil {
		return err
	}

	within.Start()
	applyAll := chargeInOrder
	if q.op.Peeks() {
		applyAll = peekInParallel
	}
	if err := applyAll(ctx, *within, steps); err != nil {
		return err
	}
	d.collect(ctx, q, steps...)
	return nil
}

// groupsInOrder returns the indexes of each step's requests. A step has the place of its
// first request. But a code cannot be rolled back, so its step comes last.
func (q *query) groupsInOrder() [][]int {
	groups := split(firstIndexes(len(q.requests)), q.fitOneStep)
	i := slices.IndexFunc(groups, q.hasCode)
	if i < 0 {
		return groups
	}
	withCode := groups[i]
	return append(slices.Delete(groups, i, i+1), withCode)
}

// The functions below replace each step in the list with the one that has its answer.

func peekInParallel(ctx context.Context, within timeout, steps []*step) error {
	errs := inParallel(len(steps), func(i int) (err error) {
		steps[i], err = steps[i].applyOrFallBack(ctx, &within)
		return err
	})
	return cmp.Or(errs...)
}

// chargeInOrder charges the steps one after another. If a step refuses or fails,
// the earlier ones are rolled back. So it can briefly refuse too much, but it
// never admits too much.
func chargeInOrder(ctx context.Context, within timeout, steps []*step) error {
	extended := within.Extended(within.Length / 4)
	for i := range steps {
		if err := chargeStep(ctx, within, steps, i); err != nil {
			return err
		}
		if steps[i].outage != nil { // a silent shard may have used all the time
			within.Timeout = extended
		}
		if !steps[i].out.Admitted {
			return completeRefusal(ctx, within, steps[:i], steps[i+1:])
		}
	}
	return nil
}

// chargeStep applies step i. If that fails, or a rule panics, it rolls back the earlier steps.
// But a caller who hangs up during a code's step keeps all its charges, as on one server.
func chargeStep(ctx context.Context, within timeout, steps []*step, i int) (err error) {
	answered := false
	defer func() {
		hungUpOnCode := steps[i].tx.Code != nil && ctx.Err() != nil
		if !answered && !hungUpOnCode {
			rollBack(ctx, steps[:i]).await(ctx, within)
		}
	}()
	steps[i], err = steps[i].applyOrFallBack(ctx, &within)
	answered = err == nil
	return err
}

// completeRefusal follows a step that refused. It rolls back the earlier steps.
// It peeks at the later ones, because a refusal reports the longest wait of all.
func completeRefusal(ctx context.Context, within timeout, earlier, later []*step) error {
	refunds := rollBack(ctx, earlier)
	err := peekAgain(ctx, within, later, func(*step) bool { return true })
	refunded := refunds.await(ctx, within)
	if err != nil || !refunded {
		return err
	}
	// Only the store knows what a refund means to two limits on one counter.
	return peekAgain(ctx, within, earlier, func(s *step) bool { return s.tx.HasSharedKey() })
}

// peekAgain reads the chosen steps of a decision that has been refused. The
// refusal stands if a shard does not answer, so that is no error.
func peekAgain(ctx context.Context, within timeout, steps []*step, chosen func(*step) bool) error {
	errs := inParallel(len(steps), func(i int) error {
		if !chosen(steps[i]) {
			return nil
		}
		answered, err := steps[i].copyAsPeek().applyOrFallBack(ctx, &within)
		if isUnavailable(err) {
			return nil
		}
		steps[i] = answered
		return err
	})
	return cmp.Or(errs...)
}

// copyAsPeek returns a step that only reads the same limits. It leaves s as it is.
func (s *step) copyAsPeek() *step {
	peek := *s
	peek.query = query{op: store.Peek, requests: s.query.requests}
	peek.tx.Op, peek.tx.Code = store.Peek, nil
	peek.tx.Checks = slices.Clone(s.tx.Checks)
	peek.out = store.Outcome{}
	return &peek
}

// A rollback is closed when its refunds have had their first attempt.
type rollback <-chan struct{}

// rollBack takes the charges of admitted steps out of their readings, and starts
// to refund them. That is a delivery, so it goes on after the caller has left.
func rollBack(ctx context.Context, steps []*step) rollback {
	var changes []*change
	for _, s := range steps {
		s.refundReplaced(ctx, anyKind)
		changes = append(changes, refundsOf(s.query.requests, s.tx.Uncharge(&s.out))...)
	}
	done := make(chan struct{})
	if len(changes) == 0 {
		close(done)
		return done
	}
	startRefund(ctx, timeoutOf(steps[0].query.requests).limiter, changes, func() { close(done) })
	return done
}

// await reports whether the rollback ended while the caller had time left.
func (r rollback) await(ctx context.Context, within timeout) bool {
	select {
	case <-r:
		return true
	case <-ctx.Done():
		return false
	case <-time.After(within.Left()):
		return false
	}
}
