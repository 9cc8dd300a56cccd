package limiter

import "time"

// A Result is a decision. The zero Result, which comes with an error, refuses.
type Result struct {
	Allowed bool
	// Status is that of the deciding rule: the enforced one with the longest
	// wait or, on admission, the one that would admit the fewest more such
	// calls. It is zero if no rule is enforced.
	Status
	// Rules has every rule but the [Unlimited] ones, in the order given.
	Rules []Status
	// Degraded marks an admission made without Redis, by [WithFailOpen]. It
	// has no Status and no Rules.
	Degraded bool

	charged *decision // what Refund undoes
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

// conclude fills in a zero Result from the statuses of all the parts.
func conclude(res *Result, parts []part) {
	res.Allowed = true
	fewest := -1
	for i := range parts {
		p := &parts[i]
		if res.Rules == nil && len(p.rules) > 0 {
			res.Rules = p.rules[:len(p.rules):len(p.rules)]
		} else {
			res.Rules = append(res.Rules, p.rules...)
		}
		for k := range p.rules {
			switch s := &p.rules[k]; {
			case s.Shadow:
			case s.RetryAfter > res.RetryAfter:
				res.Allowed, res.Status = false, *s
			case res.Allowed && (fewest < 0 || s.Remaining/p.cost < fewest):
				fewest, res.Status = s.Remaining/p.cost, *s
			}
		}
	}
}
