package limiter

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// A decision is one operation on its way from requests to a result, and then
// the receipt for what it charged.
type decision struct {
	op       ledger.Op
	began    time.Time
	asked    time.Time // later than began only for Wait
	parts    []part
	lead     *Limiter     // the one with the shortest timeout, which talks to Redis
	code     *ledger.Code // for Issue and Verify
	outcomes []ledger.Outcome
	recalled bool // from the refusal cache
	refunded atomic.Bool

	// Room for the usual decision, so that it is one allocation.
	onePart    [1]part
	oneOutcome [1]ledger.Outcome
	oneRule    [1]Status
}

// A part is a request in a decision.
type part struct {
	Request          // its subject is normalised, or empty if unusable
	rules   []Status // filled in by ask
	resets  uint64   // how many its limiter had made when it was charged
}

// perform carries out every operation of a Limiter but Wait.
//
// From here down a Result goes by pointer. With hundreds of callers their stacks
// do not stay in the processor's cache, and each copy costs misses.
func perform(ctx context.Context, op ledger.Op, res *Result, reqs ...Request) error {
	d, err := begin(ctx, op, reqs)
	if err == nil {
		err = d.decide(ctx, res)
	}
	err = d.finish(ctx, string(op), res, err)
	if d.recalled {
		*d = decision{}
		spare.Put(d)
	}
	return err
}

// spare holds decisions that the refusal cache answered, which no result refers to.
var spare = sync.Pool{New: func() any { return new(decision) }}

// begin checks the requests. It returns a decision even with an error, so that
// observers hear of it.
func begin(ctx context.Context, op ledger.Op, reqs []Request) (*decision, error) {
	now := time.Now()
	d := spare.Get().(*decision)
	d.op, d.began, d.asked = op, now, now
	d.parts, d.outcomes = d.onePart[:0], d.oneOutcome[:0]
	if ctx == nil {
		return d, errNilContext
	}
	if len(reqs) == 0 && op == ledger.Allow || len(reqs) > maxRequests {
		return d, fmt.Errorf("%w: a decision takes 1 to %d requests, not %d", ErrInvalid, maxRequests, len(reqs))
	}
	var first error
	for _, r := range reqs {
		if err := d.add(r); first == nil {
			first = err
		}
	}
	if len(d.parts) > 0 && len(d.parts[0].limiter.policy) == 1 {
		d.parts[0].rules = d.oneRule[:0]
	}
	return d, first
}

// add normalises a request and makes it a part of the decision.
func (d *decision) add(r Request) (err error) {
	if r.limiter == nil || r.limiter.ledger == nil {
		return fmt.Errorf("%w: a request must come from a limiter made by New", ErrInvalid)
	}
	r.subject, err = r.limiter.clean(r.subject)
	if err == nil {
		err = d.join(r)
	} else {
		d.parts = append(d.parts, part{Request: r})
	}
	return err
}

// join makes a request whose subject is clean a part of the decision.
func (d *decision) join(r Request) error {
	l, earlier := r.limiter, d.parts
	d.parts = append(d.parts, part{Request: r})
	if d.lead != nil && !samePool(l, d.lead) {
		return fmt.Errorf("%w: limiters %q and %q are not on one pool", ErrInvalid, d.lead.name, l.name)
	}
	if d.lead == nil || l.timeout < d.lead.timeout {
		d.lead = l
	}
	if err := checkAmount("the cost", r.cost, maxAmount); err != nil && (r.cost != 0 || d.op != ledger.Charge) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	for i := range earlier {
		// Two limiters of one name share counters, which are charged once.
		if p := &earlier[i]; p.sameKeys(r) && (p.limiter == l || p.limiter.role == l.role && p.cost != r.cost) {
			return fmt.Errorf("%w: limiter %q is asked twice about one subject", ErrInvalid, l.name)
		}
	}
	return nil
}

// sameKeys reports whether two requests' keys have one hash tag.
func (r Request) sameKeys(other Request) bool {
	return r.subject == other.subject && r.limiter.scope == other.limiter.scope
}

func samePool(a, b *Limiter) bool {
	// Comparing two pools of a type that holds a slice or function would panic.
	return a.ledger == b.ledger || reflect.ValueOf(a.pool).Comparable() && a.pool == b.pool
}

// clean returns the subject as it appears in keys.
func (l *Limiter) clean(subject string) (string, error) {
	err := checkSubject(subject)
	if err == nil && l.normalize != nil {
		if subject, err = l.normalize(subject); err != nil {
			return "", fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		err = checkSubject(subject)
	}
	if err != nil {
		return "", err
	}
	return subject, nil
}

// decide fills in a zero Result, from the refusal cache or from Redis.
func (d *decision) decide(ctx context.Context, res *Result) error {
	only := &d.parts[0]
	if err := ctx.Err(); err != nil || only.cost == 0 {
		return err
	}
	cache := &only.limiter.refusals
	cached := d.op == ledger.Allow && len(d.parts) == 1 && cache.size > 0
	var epoch uint64
	if cached {
		if d.recalled, epoch = cache.recall(only, d.asked, res); d.recalled {
			return nil
		}
	}

	err := d.ask(ctx, d.op, d.parts, d.code)
	if errors.Is(err, ledger.ErrSpread) {
		err = d.askEachShard(ctx)
	}
	if err == nil && d.op.Decides() {
		conclude(res, d.parts)
	}
	if res.Allowed && d.op == ledger.Allow {
		res.charged = d
	}
	for i := range d.parts {
		d.parts[i].record(d.op, res.Allowed, err)
	}
	if cached && res.RetryAfter > 0 {
		cache.remember(only, res, d.asked, epoch)
	}
	return err
}

// record brings what the part's limiter remembers up to date with an operation.
func (p *part) record(op ledger.Op, admitted bool, err error) {
	l := p.limiter
	if op == ledger.Reset && err == nil {
		l.resets.add(p.subject)
	}
	if !op.Decides() {
		l.refusals.invalidate(p.subject)
	} else if admitted && op != ledger.Peek {
		l.refusals.forget(p.subject)
	}
	p.resets = l.resets.count.Load()
}

func (d *decision) failsOpen(err error) bool {
	for i := range d.parts {
		if !d.parts[i].limiter.failOpen {
			return false
		}
	}
	return d.op.Decides() && isOutage(err)
}

// finish fails open if it should, and tells the observers.
func (d *decision) finish(ctx context.Context, op string, res *Result, err error) error {
	if err != nil && d.failsOpen(err) {
		*res = Result{Allowed: true, Degraded: true}
	}
	for i := range d.parts {
		d.parts[i].notify(ctx, op, d.began, res, err)
	}
	if res.Degraded {
		return nil
	}
	return err
}

func (r Request) notify(ctx context.Context, op string, began time.Time, res *Result, err error) {
	if l := r.limiter; l.observe != nil {
		l.observe(ctx, Event{Limiter: l.name, Op: op, Subject: r.subject, Result: *res, Err: err, Elapsed: time.Since(began)})
	}
}
