package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// Allow charges all of the requests or none. Like every decision, it fills in d,
// which must be zero or have been cleared.
func Allow(ctx context.Context, requests []Request, d *Decision) error {
	return allow(ctx, &query{op: store.Allow, requests: requests}, d)
}

// allow looks in the refusal cache, if there is one, before it calls answer.
func allow(ctx context.Context, q *query, d *Decision) error {
	if len(q.requests) == 1 && q.requests[0].Limiter.refusals != nil {
		return allowThroughCache(ctx, q, d)
	}
	return answer(ctx, q, d)
}

// Peek answers as Allow would, and writes nothing.
func Peek(ctx context.Context, requests []Request, d *Decision) error {
	return answer(ctx, &query{op: store.Peek, requests: requests}, d)
}

// DecideWithCode makes a decision that also stores, compares or reads a code, as
// op says. One of the requests must have the code's scope and subject.
func DecideWithCode(ctx context.Context, op store.Op, requests []Request, code *store.Code, d *Decision) error {
	return answer(ctx, &query{op: op, requests: requests, code: code}, d)
}

// A query is what a decision is asked.
type query struct {
	op           store.Op
	ofWaiter     bool  // a bucket may charge it early: see early.go
	longestSleep uint8 // in milliseconds, after an early charge
	requests     []Request
	code         *store.Code // nil unless op needs one
}

// fitOneStep reports whether two requests, given by their indexes, can be in one step.
func (q *query) fitOneStep(a, b int) bool {
	return q.requests[a].fitsOneTransactionWith(&q.requests[b])
}

// hasCode reports whether the step for a group of requests has the query's code: it goes with its subject's other keys.
func (q *query) hasCode(group []int) bool {
	return q.code != nil && slices.ContainsFunc(group, func(i int) bool {
		return q.requests[i].Stored == q.code.Subject && q.requests[i].Limiter.Scope == q.code.Key.Scope
	})
}

// answer answers a query from the stores. Every decision comes here, unless the refusal cache has it.
func answer(ctx context.Context, q *query, d *Decision) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	within := timeoutOf(q.requests)
	if allTogether(firstIndexes(len(q.requests)), q.fitOneStep) {
		err := answerInOneStep(ctx, q, &within, d)
		if !errors.Is(err, store.ErrCrossShard) {
			return err
		}
	}
	return answerAcrossShards(ctx, q, &within, d)
}

func answerInOneStep(ctx context.Context, q *query, within *timeout, d *Decision) error {
	everyRequest := firstIndexes(len(q.requests))
	s := d.takeSpareStep()
	s.init(q, everyRequest)
	if err := s.buildWithinBounds(ctx); err != nil {
		return err
	}
	answered, err := s.applyOrFallBack(ctx, within)
	if err != nil {
		within.Timeout = s.tx.Timeout // the store has started its copy, and the call may go on across shards
		return err
	}
	d.collect(ctx, q, answered)
	d.keepSpareStep(answered)
	return nil
}

// A Decision is the answer to a query. The zero Decision, which comes with an
// error, refuses.
type Decision struct {
	Admitted bool
	// Readings are in the order of the requests and their rules.
	Readings []Reading
	Code     store.CodeState
	// Outage is the cause of a degraded decision, and otherwise nil.
	Outage error
	// FailedOpen says that the decision is degraded, and that none of its limiters
	// falls back. It has the readings of only those shards that answered.
	FailedOpen bool
	// Charged says that there is work to refund, settle or hold: see [Admission.Init].
	Charged bool

	// lookahead is how long before it has room the bucket would charge a waiter that has no deadline.
	lookahead int64

	onShare []int // the indexes of the requests that went to their limiter's share
	spare   *step // kept when d is cleared, so that its next use needs no new step
}

// A Reading is the state of one limit of one request.
type Reading struct {
	store.Reading
	Limit   *store.Limit
	Limiter *Limiter
	Request int   // the index of the request
	Cost    int64 // in this limit's units
}

// Clear makes d refuse, and drops all that it refers to. It keeps its buffers.
func (d *Decision) Clear() {
	clear(d.Readings)
	*d = Decision{Readings: d.Readings[:0], spare: d.spare}
}

// keepSpareStep is only for a step that its store has answered. The store may still be reading any other.
func (d *Decision) keepSpareStep(s *step) {
	s.clear()
	d.spare = s
}

func (d *Decision) takeSpareStep() *step {
	s := d.spare
	if s == nil {
		return new(step)
	}
	d.spare = nil
	return s
}

// collect fills in the decision from the steps that answered it.
func (d *Decision) collect(ctx context.Context, q *query, steps ...*step) {
	d.Admitted = true
	for _, s := range steps {
		d.Admitted = d.Admitted && s.out.Admitted
		d.Readings = s.appendReadings(d.Readings)
		d.lookahead = max(d.lookahead, s.lookahead)
		if s.tx.Code != nil {
			d.Code = s.out.Code
		}
		if s.outage != nil {
			d.Outage = cmp.Or(d.Outage, s.outage)
			d.onShare = append(d.onShare, s.group...)
		}
	}
	if len(steps) > 1 {
		slices.SortStableFunc(d.Readings, func(a, b Reading) int { return cmp.Compare(a.Request, b.Request) })
	}
	if d.Outage != nil {
		d.degrade(q.requests)
		for _, s := range steps {
			s.endReplaced(ctx, d.Admitted)
		}
	}
	if d.Admitted && !q.op.Peeks() {
		d.Charged = !d.FailedOpen || slices.ContainsFunc(d.Readings, Reading.tookSlot)
		forgetOutdatedRefusals(q.requests)
	}
}

// degrade says what an outage means for the decision.
func (d *Decision) degrade(requests []Request) {
	fellBack := slices.ContainsFunc(d.onShare, func(i int) bool { return requests[i].fallsBack() })
	if !d.Admitted && !fellBack {
		d.Outage = nil // a shard that answered has refused, so the outage made no difference
		return
	}
	d.FailedOpen = !slices.ContainsFunc(requests, Request.fallsBack)
}

func (r Reading) tookSlot() bool { return r.Limit.Kind == store.Slots && r.Receipt.Units > 0 }

// waits says what a refused call must wait for.
type waits struct {
	slot   time.Duration // until a Concurrent slot would expire; a release can shorten it
	fixed  time.Duration // the longest wait that no release can shorten
	charge time.Duration // the part of that until a waiter can be charged
}

func (d *Decision) waits() (w waits) {
	for i := range d.Readings {
		switch r := &d.Readings[i]; {
		case r.Limit.Shadow:
		case r.Limit.Kind == store.Slots:
			w.slot = max(w.slot, store.Duration(r.Wait))
		default:
			w.fixed = max(w.fixed, store.Duration(r.Wait))
			w.charge = max(w.charge, store.Duration(r.Wait-d.lookaheadOf(r)))
		}
	}
	return w
}
