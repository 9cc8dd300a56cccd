package memstore

import (
	"math/bits"

	"github.com/limiter/limiter/internal/store"
)

// bucket is a token bucket. A receipt has the bucket's mark, which is drawn anew
// whenever it has been full and grows with each credit. Its detail is the debt's
// fraction of a unit, in parts of the span.
type bucket struct{}

// A debt is the time that a bucket needs to fill again, from a time on: ms
// milliseconds, and rest parts in rate of one more.
type debt struct{ from, ms, rest, rate, mark int64 }

const maxRefill = 100 * 365 * 86_400_000

// mulDiv returns the quotient and remainder of (a*b + c) / d, for numbers that
// are not negative. The quotient stops at 2^60, which is beyond every limit.
func mulDiv(a, b, c, d int64) (quotient, remainder int64) {
	const most = 1 << 60
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	high += carry
	if high >= uint64(d) {
		return most, 0
	}
	q, r := bits.Div64(high, low, uint64(d))
	return int64(min(q, most)), int64(r)
}

// roundUp returns a whole number, plus 1 if there is also a fraction.
func roundUp(whole, fraction int64) int64 { return whole + min(fraction, 1) }

// units returns the debt in units, counting one that is partly refilled.
func (bucket) units(c *check) int64 {
	whole, fraction := mulDiv(c.debt.ms, c.debt.rate, c.debt.rest, c.Span)
	c.detail = fraction
	return roundUp(whole, fraction)
}

func (b bucket) load(c *check) int64 {
	d := *valueOf[debt](c.entry)
	elapsed := max(c.now()-d.from, 0) // if the clock has stepped back, the refill waits for it
	// A new rate keeps the units that were used, and applies from the last write.
	// A refund leaves the rate as it is.
	if d.rate != c.Rate && c.Action != store.Refund {
		d.ms, d.rest = mulDiv(d.ms, d.rate, d.rest, c.Rate)
		d.ms = min(d.ms, maxRefill+elapsed)
		d.rate = c.Rate
	}
	d.from += elapsed
	d.ms -= elapsed
	if d.ms < 0 {
		return 0
	}
	c.debt = d
	return b.units(c)
}

func (bucket) timeUntil(c *check, level int64) int64 {
	ms, rest := mulDiv(level, c.Span, 0, c.debt.rate)
	at := c.debt.from + roundUp(c.debt.ms-ms, max(c.debt.rest-rest, 0))
	// After a cut in the rate, the key expires before the debt is paid.
	return min(at, c.entry.expires) - c.now()
}

// owe adds the refill time of some units and a fraction to the debt, or with a sign of -1 takes it off.
func (bucket) owe(c *check, whole, fraction, sign int64) {
	d := &c.debt
	ms, rest := mulDiv(whole, c.Span, fraction, d.rate)
	d.from = c.now()
	d.ms += sign * ms
	d.rest += sign * rest
	if d.rest < 0 || d.rest >= d.rate { // carry or borrow a millisecond
		d.ms += sign
		d.rest -= sign * d.rate
	}
	if d.ms >= maxRefill {
		d.ms, d.rest = maxRefill, 0
	}
	c.expireAt(d.from + roundUp(d.ms, d.rest))
	if c.entry != nil {
		*valueOf[debt](c.entry) = *d
	}
}

func (b bucket) add(c *check) int64 {
	if c.used == 0 {
		c.debt = debt{rate: c.Rate, mark: newMark()}
	}
	b.owe(c, c.Cost, 0, 1)
	c.mark = c.debt.mark
	return b.units(c)
}

// What has refilled since the charge may have been used by others, so
//
//	credit = clamp(max(cost, debt after the charge - credits since) - refill since, 0, units given back)
func (b bucket) remove(c *check) {
	r := c.Receipt
	credits := (c.debt.mark - r.Mark + marks) % marks
	mostCredits := min(max(1<<20, 4096*c.N), 1<<45) // more than this shows the mark of another bucket
	if c.used == 0 || credits > mostCredits {
		return
	}
	whole, fraction := r.Used-min(r.Detail, 1)-credits, r.Detail
	if whole < r.Units {
		whole, fraction = r.Units, 0
	}
	elapsed := max(c.now()-r.At, 0)
	refill, refillFraction := mulDiv(elapsed, max(c.debt.rate, c.Rate), 0, c.Span)
	whole -= refill
	fraction -= refillFraction
	if fraction < 0 {
		whole--
		fraction += c.Span
	}
	if whole >= c.Cost {
		whole, fraction = c.Cost, 0
	}
	if whole >= 0 && whole+fraction > 0 {
		c.debt.mark = (c.debt.mark + roundUp(whole, fraction)) % marks
		b.owe(c, whole, fraction, -1)
	}
}
