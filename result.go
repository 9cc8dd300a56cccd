package limiter

import (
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
	laterDecides  bool
	ofFirst       int16
	onlySlots     bool       // it failed open, so its admission has nothing to settle
	nothingToUndo bool       // it admits and has Rules, but no admission, as from a Peek
	admission     *admission // for Refund, Settle and Hold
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
		switch r := result.(*Result); {
		case !r.laterDecides:
			return &r.Status
		case r.ofFirst != none && int(r.ofFirst) < len(r.Rules):
			return &r.Rules[r.ofFirst]
		}
		return &Status{}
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
		r.nothingToUndo = r.Allowed && r.admission == nil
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
