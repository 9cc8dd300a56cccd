package apitest

import (
	"math/big"
	"slices"
	"time"
)

// A meter is the model's state of one counter.
type meter interface {
	used(now int64) int64
	// add returns a function that gives back some of the units. It is called once at most.
	add(now, cost int64) (undo func(now, units int64))
}

func newMeter(s spec) meter {
	switch s.kind {
	case "sliding":
		return &slidingLog{spec: s}
	case "bucket":
		return &tokenBucket{spec: s}
	case "concurrent":
		return &slots{spec: s}
	case "backoff":
		return &backoff{spec: s}
	case "blocked":
		return &block{}
	}
	return &fixedWindow{spec: s}
}

const century = 36_500 * 86_400_000

// until searches for the first millisecond at which at most level units are in use.
func until(m meter, now, level int64) time.Duration {
	if m.used(now) <= level {
		return 0
	}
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

// fixedWindow is a Window, a Cooldown or, with a start, a Between.
type fixedWindow struct {
	spec
	count, ends int64
	opened      int
}

func (w *fixedWindow) used(now int64) int64 {
	if now >= w.ends {
		return 0
	}
	return w.count
}

func (w *fixedWindow) add(now, cost int64) func(now, units int64) {
	if w.used(now) == 0 {
		w.count, w.ends, w.opened = 0, now+w.span, w.opened+1
		if w.dated() {
			w.ends = w.start + w.span
		}
	}
	w.count = min(w.count+cost, 1e12)
	opened := w.opened
	return func(_, units int64) {
		// A Between is one window, however often it is emptied.
		if w.opened == opened || w.dated() {
			w.count = max(w.count-units, 0)
		}
	}
}

// slidingLog holds the time of each unit.
type slidingLog struct {
	spec
	times []int64
}

func (l *slidingLog) used(now int64) int64 {
	first, _ := slices.BinarySearch(l.times, now-l.span+1)
	return int64(len(l.times) - first)
}

func (l *slidingLog) add(now, cost int64) func(now, units int64) {
	l.times = append(l.times, slices.Repeat([]int64{now}, int(min(cost, 10_000)))...)
	l.times = l.times[max(len(l.times)-10_000, 0):]
	return func(_, units int64) {
		first, _ := slices.BinarySearch(l.times, now)
		after, _ := slices.BinarySearch(l.times, now+1)
		l.times = slices.Delete(l.times, first, min(after, first+int(units)))
	}
}

// tokenBucket counts its debt in units times span, so that each millisecond
// repays exactly rate.
type tokenBucket struct {
	spec
	debt     big.Int
	since    int64
	refilled int   // how often it has been found full
	credits  int64 // each rounded up to whole units
}

func product(a, b int64) *big.Int { return new(big.Int).Mul(big.NewInt(a), big.NewInt(b)) }

func minus(a, b *big.Int) *big.Int { return new(big.Int).Sub(a, b) }

func least(values ...*big.Int) *big.Int { return slices.MinFunc(values, (*big.Int).Cmp) }

func most(values ...*big.Int) *big.Int { return slices.MaxFunc(values, (*big.Int).Cmp) }

func (b *tokenBucket) owed(now int64) *big.Int {
	return most(minus(&b.debt, product(now-b.since, b.rate)), new(big.Int))
}

func (b *tokenBucket) roundUp(debt *big.Int) int64 {
	sum := new(big.Int).Add(debt, big.NewInt(b.span-1))
	return sum.Div(sum, big.NewInt(b.span)).Int64()
}

func (b *tokenBucket) used(now int64) int64 { return b.roundUp(b.owed(now)) }

func (b *tokenBucket) add(at, cost int64) func(now, units int64) {
	if b.used(at) == 0 {
		b.refilled++
	}
	debtAfter := least(new(big.Int).Add(b.owed(at), product(cost, b.span)), product(century, b.rate))
	b.debt.Set(debtAfter)
	b.since = at
	refilled, credits := b.refilled, b.credits
	return func(now, units int64) {
		if b.refilled != refilled {
			return
		}
		// credit = clamp(max(cost, debtAfterCharge - creditsSince) - refillSince, 0, unitsGivenBack)
		credit := most(product(cost, b.span), minus(debtAfter, product(b.credits-credits, b.span)))
		credit = least(most(minus(credit, product(now-at, b.rate)), new(big.Int)), product(units, b.span))
		b.debt.Sub(&b.debt, credit)
		b.credits += b.roundUp(credit)
	}
}

// slots is a Concurrent. It holds when each slot lapses.
type slots struct {
	spec
	ends []int64
}

func (s *slots) used(now int64) (n int64) {
	for _, end := range s.ends {
		if now < end {
			n++
		}
	}
	return n
}

func (s *slots) add(now, _ int64) func(now, units int64) {
	own := len(s.ends)
	s.ends = append(s.ends, now+s.span)
	return func(int64, int64) { s.ends[own] = 0 }
}

// block is a Blocklist.
type block struct{ ends int64 }

func (b *block) used(now int64) int64 {
	if now < b.ends {
		return 1
	}
	return 0
}

func (*block) add(int64, int64) func(now, units int64) { panic("a block is never charged") }

// backoff is a block that each admission extends.
type backoff struct {
	spec
	block
	steps   int
	started int // how often it has started again
	latest  int // numbers the admissions
}

func (b *backoff) forgotten(now int64) bool { return b.steps == 0 || now >= b.ends+b.span }

func (b *backoff) add(now, _ int64) func(now, units int64) {
	if b.forgotten(now) {
		b.steps, b.ends, b.started = 0, 0, b.started+1
	}
	endsBefore := b.ends
	b.ends = max(b.ends, now+b.waits[min(b.steps, len(b.waits)-1)].Milliseconds())
	b.steps, b.latest = b.steps+1, b.latest+1
	started, own := b.started, b.latest
	return func(now, _ int64) {
		if b.forgotten(now) || b.started != started {
			return
		}
		if b.steps--; b.latest == own {
			b.ends, b.latest = endsBefore, own-1
		}
		if b.steps == 0 {
			b.ends = 0
		}
	}
}
