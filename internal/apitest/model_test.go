package apitest

import (
	"fmt"
	"slices"
	"time"

	. "github.com/limiter/limiter"
)

// The model states each rule as plainly as it can, with no thought for speed, and
// shares no code with any store. Times and spans are milliseconds.

// A spec is a limit as the model sees it.
type spec struct {
	kind        string
	n, rate     int64
	span, start int64
	zone        *time.Location
	waits       []time.Duration
	shadow      bool
}

func (s spec) limit() Limit {
	n, span := int(s.n), time.Duration(s.span)*ms
	limit := map[string]Limit{
		"window": Window(n, span), "cooldown": Cooldown(span), "sliding": Sliding(n, span),
		"bucket": Bucket(int(s.rate), span, n), "daily": Daily(n, s.zone), "monthly": Monthly(n, s.zone),
		"between":    Between(n, time.UnixMilli(s.start), time.UnixMilli(s.start+s.span)),
		"concurrent": Concurrent(n, span), "backoff": Backoff(span, s.waits...), "blocked": Blocklist(),
	}[s.kind]
	if s.shadow {
		return limit.Shadow()
	}
	return limit
}

// at gives a calendar limit its edges. The zones used have a midnight every day.
func (s spec) at(now int64) spec {
	if s.zone != nil {
		year, month, date := time.UnixMilli(now).In(s.zone).Date()
		from, to := time.Date(year, month, date, 0, 0, 0, 0, s.zone), time.Date(year, month, date+1, 0, 0, 0, 0, s.zone)
		if s.kind == "monthly" {
			from, to = time.Date(year, month, 1, 0, 0, 0, 0, s.zone), time.Date(year, month+1, 1, 0, 0, 0, 0, s.zone)
		}
		s.start, s.span = from.UnixMilli(), to.Sub(from).Milliseconds()
	}
	return s
}

func (s spec) dated() bool { return s.start != 0 }

func (s spec) closed(now int64) bool { return s.dated() && (now < s.start || now >= s.start+s.span) }

func (s spec) ignoresCost() bool {
	return slices.Contains([]string{"cooldown", "concurrent", "backoff", "blocked"}, s.kind)
}

func (s spec) units(cost int64) int64 {
	if s.ignoresCost() {
		return 1
	}
	return cost
}

// key is the same for limits that share a counter.
func (s spec) key() string {
	switch {
	case s.dated():
		s.kind = "between"
	case s.kind == "concurrent":
		s.span = 0
	case s.kind == "blocked":
		s.shadow = false
	}
	return fmt.Sprint(s.kind, s.start, s.span, s.shadow)
}

// status reads a meter as this limit would report it.
func (s spec) status(m meter, now int64) Status {
	status := Status{Rule: s.kind, Limit: int(s.n), Remaining: int(s.n), Shadow: s.shadow}
	if used := min(m.used(now), s.n); used > 0 {
		status.Remaining, status.RefillAfter = int(s.n-used), until(m, now, used-1)
	}
	return status
}

// A counter is a meter and the history of its charges.
type counter struct {
	meter
	spec    spec
	history []*charge
	// unbounded says that a refund may rightly give more than the twin has: a
	// charge was cut short at the cap on debt, or a backoff's waits get shorter.
	unbounded bool
}

// A charge is what one call added to one counter.
type charge struct {
	spec      spec
	at, units int64 // units is what has not been given back
	undo      func(now, units int64)
}

func (c *charge) giveBack(now, units int64) {
	if units = min(units, c.units); units > 0 {
		c.units -= units
		c.undo(now, units)
	}
}

func (c *counter) charge(now, units int64) *charge {
	before := c.used(now)
	if _, fixed := c.meter.(*fixedWindow); fixed && before == 0 {
		c.history = nil
	}
	added := &charge{c.spec, now, units, c.add(now, units)}
	c.history = append(c.history, added)
	c.unbounded = c.unbounded || c.spec.kind != "backoff" && c.used(now) != before+units
	return added
}

// twin returns the meter as it would be if the refunded units had never been
// charged. A fixed window stays as it was opened.
func (c *counter) twin() meter {
	if c.unbounded || c.spec.kind == "blocked" {
		return c.meter
	}
	twin := newMeter(c.spec)
	for _, charge := range c.history {
		if charge.units > 0 {
			twin.add(charge.at, charge.units)
		}
	}
	if window, fixed := twin.(*fixedWindow); fixed {
		window.ends = c.meter.(*fixedWindow).ends
	}
	return twin
}

// A model is one subject of one limiter.
type model struct {
	name     string
	specs    []spec
	counters map[string]*counter
}

// counter returns the counter of a limit. One that is shared has the lowest
// rate, the longest lease and the first waits.
func (m *model) counter(s spec) *counter {
	key := s.key()
	if m.counters[key] == nil {
		for _, other := range slices.Backward(m.specs) {
			if other.key() == key {
				s.rate, s.span, s.waits = min(s.rate, other.rate), max(s.span, other.span), other.waits
			}
		}
		m.counters[key] = &counter{meter: newMeter(s), spec: s, unbounded: !slices.IsSorted(s.waits)}
	}
	return m.counters[key]
}

// waits returns how long each limit would refuse the cost, whether the enforced
// ones admit it, and whether one of them never will.
func (m *model) waits(now, cost int64) (waits []time.Duration, admits, never bool) {
	admits = true
	for _, s := range m.specs {
		s = s.at(now)
		hopeless := s.units(cost) > s.n || s.closed(now) && now >= s.start
		var wait time.Duration
		switch {
		case now < s.start:
			wait = time.Duration(s.start-now) * ms
		case hopeless:
			wait = time.Duration(s.span) * ms
		default:
			wait = until(m.counter(s), now, s.n-s.units(cost))
		}
		waits, admits, never = append(waits, wait), admits && (wait == 0 || s.shadow), never || hopeless && !s.shadow
	}
	return waits, admits, never
}

// charge charges each counter once, if a limit on it pays.
func (m *model) charge(now, cost int64, pays func(i int, s spec) bool) (charges []*charge) {
	charged := map[string]bool{}
	for i, s := range m.specs {
		if s = s.at(now); pays(i, s) && s.kind != "blocked" && !s.closed(now) && !charged[s.key()] {
			charged[s.key()] = true
			charges = append(charges, m.counter(s).charge(now, s.units(cost)))
		}
	}
	return charges
}

// settle replaces the cost of some charges with the actual one.
func (m *model) settle(now int64, charges []*charge, cost, actual int64) {
	if actual > cost {
		m.charge(now, actual-cost, func(_ int, s spec) bool { return !s.ignoresCost() })
	}
	for _, c := range charges {
		if !c.spec.ignoresCost() {
			c.giveBack(now, cost-actual)
		}
	}
}

// block returns the subject's block, or nil if the policy has no Blocklist.
func (m *model) block() *block {
	for _, s := range m.specs {
		if s.kind == "blocked" {
			return m.counter(s).meter.(*block)
		}
	}
	return nil
}

func (m *model) reset(now int64) {
	for _, s := range m.specs {
		if s.kind != "blocked" {
			delete(m.counters, s.at(now).key())
		}
	}
}

// usage returns the Used and ResetAfter of each rule that is listed.
func (m *model) usage(now int64) (usage []Usage) {
	for _, s := range m.specs {
		s = s.at(now)
		c := m.counter(s)
		u := Usage{Used: int(min(c.used(now), 1e15)), ResetAfter: until(c, now, 0)}
		if s.dated() {
			u.ResetAfter = time.Duration(max(s.start+s.span-now, 0)) * ms
		}
		if s.kind != "blocked" || u.Used > 0 {
			usage = append(usage, u)
		}
	}
	return usage
}

// A verdict is what the model expects of a decision.
type verdict struct {
	result  Result
	never   bool
	charges [][]*charge // of each request
	twins   []Status    // each rule, had the refunded units never been charged
}

// decide is AllowAll or, without pay, PeekAll. Across shards, the requests before
// one that refuses are charged and refunded, which a bucket counts among its credits.
func decide(models []*model, now int64, costs []int64, pay, sharded bool) (v verdict) {
	waits, admitting := make([][]time.Duration, len(models)), 0
	for i, m := range models {
		var admits, never bool
		waits[i], admits, never = m.waits(now, costs[i])
		if v.never = v.never || never; admits && admitting == i {
			admitting++
		}
	}
	res := &v.result
	res.Allowed = admitting == len(models)
	if pay && (res.Allowed || sharded) {
		for i, m := range models[:admitting] {
			v.charges = append(v.charges, m.charge(now, costs[i], func(k int, _ spec) bool { return waits[i][k] == 0 }))
		}
	}
	if !res.Allowed {
		for _, c := range slices.Concat(v.charges...) {
			c.giveBack(now, c.units)
		}
		v.charges = nil
	}
	if v.never {
		return v
	}

	best := int64(-1 << 62)
	for i, m := range models {
		for k, s := range m.specs {
			if s = s.at(now); s.kind == "blocked" && waits[i][k] == 0 {
				continue
			}
			status := s.status(m.counter(s), now)
			status.Limiter, status.RetryAfter = m.name, waits[i][k]
			status.Period = time.Duration(m.counter(s).spec.span) * ms // the lease that applies
			res.Rules, v.twins = append(res.Rules, status), append(v.twins, s.status(m.counter(s).twin(), now))
			score := int64(status.RetryAfter)
			if res.Allowed {
				score = -int64(status.Remaining) / s.units(costs[i])
			}
			if !s.shadow && score > best {
				best, res.Status = score, status
			}
		}
	}
	return v
}
