package limiter

import (
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/hooks"
	"github.com/limiter/limiter/internal/store"
)

// A Result is a decision. The zero Result, which comes with an error, refuses.
type Result struct {
	Allowed bool
	// Status is that of the deciding rule: the enforced one with the longest
	// wait or, on admission, the one that would admit the fewest more such
	// calls. It is zero if no rule is enforced.
	Status
	// Rules has every rule in the order given, except [Unlimited], and a
	// [Blocklist] that does not refuse.
	Rules []Status
	// Degraded marks a decision made without Redis. One made by [WithFailOpen]
	// admits, and has no Status and no Rules.
	Degraded bool

	// laterDecides says that the deciding rule is not one of the first request's.
	// Then ofFirst is the index in Rules of that request's own, or none.
	laterDecides bool
	ofFirst      int16
	onlySlots    bool       // it failed open, so its admission has nothing to settle
	admission    *admission // for Refund, Settle and Hold
}

// A Status is the state of one rule for one subject.
type Status struct {
	Limiter, Rule string
	// Remaining is after any charge, and never negative.
	Limit, Remaining int
	// Period is the rule's span: for a calendar rule, this day's or month's.
	Period time.Duration
	// RetryAfter is above zero exactly when this rule refuses the call, or
	// would if it were not a shadow.
	RetryAfter time.Duration
	// RefillAfter is the time until Remaining next grows, or zero when nothing is used.
	RefillAfter time.Duration
	Shadow      bool
}

func init() {
	hooks.FirstRequest = func(result any) any {
		switch r := result.(Result); {
		case !r.laterDecides:
			return r.Status
		case r.ofFirst != none && int(r.ofFirst) < len(r.Rules):
			return r.Rules[r.ofFirst]
		}
		return Status{}
	}
}

// fillIn makes res the result of the call's decision.
func (c *decisionCall) fillIn(res *Result) {
	if c.decision.Charged {
		res.admission = c.newAdmission()
		res.onlySlots = c.decision.FailedOpen
	}
	res.describe(&c.decision)
}

// describe fills in the result from the engine's decision.
func (r *Result) describe(d *engine.Decision) {
	r.Allowed = d.Admitted
	r.Degraded = d.Outage != nil
	if d.FailedOpen {
		return
	}
	rules := r.roomForRules(len(d.Readings))
	deciding, decidingOfFirst := none, none
	var tightest *engine.Reading
	for i := range d.Readings {
		reading := &d.Readings[i]
		if !isListed(reading) {
			continue
		}
		rules = rules[:len(rules)+1]
		rules[len(rules)-1].describe(reading)
		if reading.Limit.Shadow {
			continue
		}
		if tightest == nil || isTighter(reading, tightest) {
			deciding, tightest = len(rules)-1, reading
		}
		if reading.Request == 0 { // the first request's rules come first
			decidingOfFirst = deciding
		}
	}

	if len(rules) > 0 {
		r.Rules = slices.Clip(rules)
	}
	if deciding != none {
		r.Status = rules[deciding]
	}
	if deciding != decidingOfFirst {
		r.laterDecides, r.ofFirst = true, int16(decidingOfFirst)
	}
}

// isListed is false for a rule that is in a result only while it refuses, and does not.
func isListed(r *engine.Reading) bool { return !r.Limit.Quiet || r.Wait > 0 }

// none is the index of no rule.
const none = -1

// roomForRules returns an empty list that has room for n rules.
func (r *Result) roomForRules(n int) []Status {
	if r.admission != nil && n == 1 {
		return r.admission.oneRule[:0]
	}
	return make([]Status, 0, n)
}

func (s *Status) describe(r *engine.Reading) {
	s.Limiter, s.Rule = r.Limiter.Name, r.Limit.Name
	s.Limit = int(r.Limit.N)
	s.Remaining = int(r.Limit.N - r.Used)
	s.Period = store.Duration(r.Limit.Span)
	s.RetryAfter = store.Duration(r.Wait)
	s.RefillAfter = store.Duration(r.Refill)
	s.Shadow = r.Limit.Shadow
}

// isTighter reports whether a has a longer wait than b or, if neither has one,
// would admit fewer more such calls.
func isTighter(a, b *engine.Reading) bool {
	if a.Wait > 0 || b.Wait > 0 {
		return a.Wait > b.Wait
	}
	return (a.Limit.N-a.Used)/a.Cost < (b.Limit.N-b.Used)/b.Cost
}

// An admission is what a result keeps of a call that was charged.
type admission struct {
	engine.Admission
	observers []observer
	oneRule   [1]Status // room for the usual Result.Rules, so that it needs no other allocation
}

func (c *decisionCall) newAdmission() *admission {
	a := new(admission)
	a.Init(c.requests, &c.decision)
	a.observers = append(a.observers, c.report.observers...)
	return a
}

// Refund undoes the admission, for work that was not done. It also frees any
// [Concurrent] slots, and ends their [Result.Hold].
//
// The first call of Refund or [Result.Settle] decides what is done, across all copies
// of the result. The other method then does nothing and returns nil, so a deferred
// Refund cannot undo a settlement that failed. They run even if ctx is already
// cancelled, within the limiter's timeout. They do nothing for a refusal or a
// Peek. They give no quota back for a call whose limiters all have [WithFailOpen]
// and that failed open, even on the shards that answered.
//
// After an error, call the same method again. It sends only what certainly did not
// run, and returns nil only when all is done. A part that may have run, as when its
// connection broke, is never sent again, and each later call returns its error. The
// error does not say which case it is, so bound your repeats. Concurrent calls share
// one attempt. The slots of a failed Refund are freed without another call.
//
// A refund never creates quota. It never credits a later window, and a window
// that is refunded to zero is closed. Any other keeps its start, even if the refunded
// call opened it, so it can end sooner than without that call. A [Bucket] gets back
// only what it has not refilled since.
//
// Nothing is credited after a Reset by a limiter on this pool, even one that only may
// have run. The pool remembers at least the last 8,192 counters that resets have
// cleared. If it has forgotten any that followed the charge, nothing is credited, the
// rest is done, and the error matches [ErrNever].
//
// There are three exceptions, in which it can credit too much: another process has
// reset the subject, and a fixed window was charged again; [Limiter.Charge] has
// pushed the debt to its cap; or a Bucket's rate was raised and cut again.
func (r Result) Refund(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	if r.admission == nil {
		return nil
	}
	return r.admission.refund(ctx, r.admission.Refund)
}

// refund makes one of the engine's refunds. One that sends nothing tells no observer.
func (a *admission) refund(ctx context.Context, giveBack func(context.Context) (skipped bool, err error)) error {
	ctx = context.WithoutCancel(ctx)
	report := startReport("refund", a.observers)
	skipped, err := giveBack(ctx)
	if !skipped {
		report.send(ctx, &Result{}, err)
	}
	return err
}

// Settle replaces what the named requests were charged with their real cost, which
// may be 0. The rest of the decision stands. A lower cost is given back as by
// [Result.Refund], to the counters that were charged. A higher one is added as by
// [Limiter.Charge], to the rules of the request's limiter as they answer now. Rules
// that ignore the cost, such as [Cooldown] and [Concurrent], are untouched. It is one
// atomic step on each shard.
//
// After an error, call Settle again, on the terms that [Result.Refund] gives. The
// first call's requests and costs hold, even if it had none. Those of later calls are ignored.
//
// A request matches by pool, prefix, limiter name and normalised subject, so a limiter
// that was made again can settle. If the decision had several limiters of that name,
// only the same limiter matches. A request that matches none, two that match one, or
// a negative cost is [ErrInvalid], and does not count as the first call.
//
// A [Bucket] gets back only the units that have not refilled since the charge, so
// capacity that other calls were refused meanwhile is lost. To reserve an estimate,
// use a [Window], or a burst that covers all open reservations.
func (r Result) Settle(ctx context.Context, actual ...Request) error {
	if ctx == nil {
		return errNilContext
	}
	if r.admission == nil || r.onlySlots {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	c := newCall("settle")
	var skipped bool
	err := c.validate(ctx, actual, positiveOrZeroCost)
	if err == nil {
		skipped, err = r.admission.Settle(ctx, c.requests)
	}
	if !skipped {
		c.report.send(ctx, &Result{}, err)
	}
	return err
}

// Hold renews the result's [Concurrent] slots until release is called or ctx ends,
// and then frees them. It gives nothing else back. With no slots it does nothing.
// Always call release:
//
//	release := res.Hold(ctx)
//	defer release()
//
// When release returns, Redis has been told or the timeout has passed. A renewal or
// release that fails is repeated five times a second: a renewal while the slot is
// held, and a release until the slot has expired. The observer hears of the failure,
// and not of its repeats. A slot that has expired meanwhile is taken again, even beyond
// the limit, because the work is running.
//
// With several holds, the last release frees the slots. [Result.Refund] ends a hold,
// and [Result.Settle] does not.
func (r Result) Hold(ctx context.Context) (release func()) {
	a := r.admission
	if a == nil || !a.HasSlots() {
		return func() {}
	}
	if ctx == nil {
		ctx = context.Background()
	}
	return a.Hold(ctx, func(began time.Time, err error) {
		failure := report{"hold", began, a.observers}
		failure.send(context.WithoutCancel(ctx), &Result{}, err)
	})
}
