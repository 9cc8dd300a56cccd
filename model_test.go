package limiter_test

import (
	"fmt"
	"math/big"
	"slices"
	"time"

	. "github.com/limiter/limiter"
)

// This file states each rule as plainly as it can, with no thought for speed.
// Times and spans are milliseconds.

// A spec is a limit as the model sees it.
type spec struct {
	kind        string
	n, rate     int64
	span, start int64
	zone        *time.Location
	shadow      bool
}

func (s spec) limit() Limit {
	n, span := int(s.n), time.Duration(s.span)*ms
	limit := map[string]Limit{
		"window": Window(n, span), "cooldown": Cooldown(span), "sliding": Sliding(n, span),
		"bucket": Bucket(int(s.rate), span, n), "daily": Daily(n, s.zone), "monthly": Monthly(n, s.zone),
		"between": Between(n, time.UnixMilli(s.start), time.UnixMilli(s.start+s.span)),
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

// A meter is the state of one counter.
type meter interface {
	used(now int64) int64
	add(now, cost int64) (undo func(now int64))
}

// tally is a Window, a Cooldown or, with a start, a Between.
type tally struct {
	spec
	count, ends int64
	opened      int
}

func (c *tally) used(now int64) int64 {
	if now >= c.ends {
		return 0
	}
	return c.count
}

func (c *tally) add(now, cost int64) func(int64) {
	if c.used(now) == 0 {
		c.count, c.ends, c.opened = 0, now+c.span, c.opened+1
		if c.dated() {
			c.ends = c.start + c.span
		}
	}
	c.count = min(c.count+cost, 1e12)
	opened := c.opened
	return func(int64) {
		// A Between is one window, however often it is emptied.
		if c.opened == opened || c.dated() {
			c.count = max(c.count-cost, 0)
		}
	}
}

// diary is a Sliding.
type diary struct {
	spec
	units []int64
}

func (d *diary) used(now int64) int64 {
	first, _ := slices.BinarySearch(d.units, now-d.span+1)
	return int64(len(d.units) - first)
}

func (d *diary) add(now, cost int64) func(int64) {
	d.units = append(d.units, slices.Repeat([]int64{now}, int(min(cost, 10_000)))...)
	d.units = d.units[max(len(d.units)-10_000, 0):]
	return func(int64) {
		first, _ := slices.BinarySearch(d.units, now)
		after, _ := slices.BinarySearch(d.units, now+1)
		d.units = slices.Delete(d.units, first, min(after, first+int(cost)))
	}
}

// tank is a Bucket. Its debt is in units times span, so that each millisecond
// repays exactly rate.
type tank struct {
	spec
	debt     big.Int
	since    int64
	refilled int
}

func product(a, b int64) *big.Int { return new(big.Int).Mul(big.NewInt(a), big.NewInt(b)) }

func (b *tank) owed(now int64) *big.Int {
	if owed := new(big.Int).Sub(&b.debt, product(now-b.since, b.rate)); owed.Sign() > 0 {
		return owed
	}
	return new(big.Int)
}

func (b *tank) used(now int64) int64 {
	owed := b.owed(now)
	return owed.Div(owed.Add(owed, big.NewInt(b.span-1)), big.NewInt(b.span)).Int64()
}

func (b *tank) add(now, cost int64) func(int64) {
	if b.used(now) == 0 {
		b.refilled++
	}
	b.debt.Add(b.owed(now), product(cost, b.span))
	if most := product(century, b.rate); b.debt.Cmp(most) > 0 {
		b.debt.Set(most)
	}
	b.since = now
	refilled := b.refilled
	return func(int64) {
		if b.refilled == refilled {
			b.debt.Sub(&b.debt, product(cost, b.span))
		}
	}
}

const century = 36_500 * 86_400_000

// until searches for the first millisecond at which at most level units are in use.
func until(m meter, now, level int64) time.Duration {
	low, high := int64(0), int64(century)
	for low < high {
		if middle := (low + high) / 2; m.used(now+middle) <= level {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return time.Duration(low) * ms
}

// A model is one subject of one limiter.
type model struct {
	name   string
	specs  []spec
	meters map[string]meter
}

func (m *model) key(s spec) string {
	if s.dated() {
		s.kind = "between"
	}
	return fmt.Sprint(s.kind, s.start, s.span, s.shadow)
}

func (m *model) meter(s spec) meter {
	key := m.key(s)
	if m.meters[key] == nil {
		for _, other := range m.specs {
			if m.key(other) == key {
				s.rate = min(s.rate, other.rate)
			}
		}
		switch s.kind {
		case "sliding":
			m.meters[key] = &diary{spec: s}
		case "bucket":
			m.meters[key] = &tank{spec: s}
		default:
			m.meters[key] = &tally{spec: s}
		}
	}
	return m.meters[key]
}

func (s spec) units(cost int64) int64 {
	if s.kind == "cooldown" {
		return 1
	}
	return cost
}

// waits returns how long each limit would refuse the cost, and whether an
// enforced one always will.
func (m *model) waits(now, cost int64) (waits []time.Duration, never bool) {
	for _, s := range m.specs {
		s = s.at(now)
		hopeless := s.units(cost) > s.n || s.closed(now) && now >= s.start
		never = never || hopeless && !s.shadow
		switch {
		case now < s.start:
			waits = append(waits, time.Duration(s.start-now)*ms)
		case hopeless:
			waits = append(waits, time.Duration(s.span)*ms)
		default:
			waits = append(waits, until(m.meter(s), now, s.n-s.units(cost)))
		}
	}
	return waits, never
}

// charge charges each counter once, if a limit on it has no wait.
func (m *model) charge(now, cost int64, waits []time.Duration) (undos []func(int64)) {
	charged := map[string]bool{}
	for i, s := range m.specs {
		if s = s.at(now); waits[i] == 0 && !s.closed(now) && !charged[m.key(s)] {
			charged[m.key(s)] = true
			undos = append(undos, m.meter(s).add(now, s.units(cost)))
		}
	}
	return undos
}

func (m *model) reset(now int64) {
	for _, s := range m.specs {
		delete(m.meters, m.key(s.at(now)))
	}
}

func (m *model) statuses(now int64, waits []time.Duration) (statuses []Status) {
	for i, s := range m.specs {
		s = s.at(now)
		status := Status{
			Limiter: m.name, Rule: s.kind, Limit: int(s.n), Remaining: int(s.n),
			Period: time.Duration(s.span) * ms, RetryAfter: waits[i], Shadow: s.shadow,
		}
		if used := min(m.meter(s).used(now), s.n); used > 0 {
			status.Remaining, status.RefillAfter = int(s.n-used), until(m.meter(s), now, used-1)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// decide is AllowAll or, without pay, Peek.
func decide(models []*model, now int64, costs []int64, pay bool) (res Result, undos []func(int64), never bool) {
	res.Allowed = true
	waits := make([][]time.Duration, len(models))
	for i, m := range models {
		if waits[i], never = m.waits(now, costs[i]); never {
			return Result{}, nil, true
		}
		for k, wait := range waits[i] {
			res.Allowed = res.Allowed && (wait == 0 || m.specs[k].shadow)
		}
	}
	best := int64(-1 << 62)
	for i, m := range models {
		if res.Allowed && pay {
			undos = append(undos, m.charge(now, costs[i], waits[i])...)
		}
		for k, status := range m.statuses(now, waits[i]) {
			res.Rules = append(res.Rules, status)
			score := int64(status.RetryAfter)
			if res.Allowed {
				score = -int64(status.Remaining) / m.specs[k].units(costs[i])
			}
			if !status.Shadow && score > best {
				best, res.Status = score, status
			}
		}
	}
	return res, undos, false
}
