package batch

import (
	"cmp"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

const (
	// With minInFlight batches, a nearby Redis runs one while the other is read
	// and refilled. More would only make the batches smaller.
	minInFlight = 2
	maxInFlight = 32
	// batchTime is the part of a round trip that one more batch fills.
	batchTime = 500 * time.Microsecond
	// shortestFor is how long the shortest round trip is remembered.
	shortestFor = time.Second
)

// inFlight measures round trips, and decides how many batches may be in flight:
// enough to fill the shortest recent round trip, and fewer when they only wait
// for each other inside Redis.
type inFlight struct {
	limit int
	bound int // what the pool allows; 0 until it is needed

	shortest     time.Duration
	nextShortest time.Duration // the shortest since renewed
	renewed      time.Time

	latest, earlier time.Duration // the last round trip, and one that ended before it began
	roundBegan      time.Time
}

// wanted returns the limit that the network alone asks for.
func (f *inFlight) wanted() int { return int(f.shortest / batchTime) }

func (f *inFlight) setBound(pool driver.Stats) {
	f.bound = min(maxInFlight, pool.MaxIdle)
	if pool.MaxActive > 0 {
		f.bound = min(f.bound, pool.MaxActive/2)
	}
}

// record adds the round trip of a batch that was one of so many in flight.
func (f *inFlight) record(sent, now time.Time, batches int) {
	roundTrip := max(now.Sub(sent), 1)
	if !sent.Before(f.roundBegan) {
		f.earlier, f.roundBegan = f.latest, now
	}
	f.latest = roundTrip
	f.shortest = min(cmp.Or(f.shortest, roundTrip), roundTrip)

	// With many in flight, a round trip includes the wait for the others. If that
	// could raise shortest, it would raise the limit, and so the wait, without end.
	if batches <= minInFlight {
		f.nextShortest = min(cmp.Or(f.nextShortest, roundTrip), roundTrip)
		if now.Sub(f.renewed) >= shortestFor {
			f.shortest, f.nextShortest = f.nextShortest, 0
			f.renewed = now
		}
	}

	// This many would take twice the shortest round trip, at the rate just seen.
	fit := 1 + int(2*time.Duration(batches)*f.shortest/roundTrip)
	if roundTrip < f.shortest*3/2 {
		fit = max(fit+1, f.limit) // few in flight are no reason to shrink
	}
	grown := f.limit + 1
	limit := min(grown, fit, f.wanted(), f.bound)
	f.limit = max(limit, minInFlight)
}

// typical returns the round trip to expect. One stall, which delays all the
// batches in flight together, does not change it.
func (f *inFlight) typical() time.Duration { return min(f.latest, cmp.Or(f.earlier, f.latest)) }

// tooLate reports whether a call has waited so long that Redis would charge it,
// and the answer could miss its deadline. The longer the queue, the wider the
// margin, since another call then takes the place of one that is shed.
func (f *inFlight) tooLate(start, now, deadline time.Time, load load) bool {
	left := deadline.Sub(now)
	budget := deadline.Sub(start)
	roundTrip := f.typical()
	halfway := (roundTrip + budget) / 2
	switch load {
	case overloaded:
		return left < halfway
	case backlogged:
		return left < min(2*roundTrip+budget/10, halfway)
	}
	// If even the whole budget is below the shortest round trip, the call is sent:
	// nothing else would show that round trips have become shorter.
	if f.shortest >= budget {
		return left <= 0
	}
	return left <= 0 || left < f.shortest
}

// A load says how long a queue is.
type load int

const (
	light      load = iota // it fits in one batch
	backlogged             // it does not
	overloaded             // it does not, and a call has been shed since it grew that long
)
