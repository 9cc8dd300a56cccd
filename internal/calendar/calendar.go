// Package calendar finds where a local day or month starts and ends.
//
// Local midnight may come twice or never, so time.Date cannot find it. This
// package works on what a wall clock reads, and steps through the zone's changes
// of offset.
//
// Its tests are in the root's daily_test.go.
package calendar

import "time"

// Day returns the start and the end of the day that holds t, in t's zone.
func Day(t time.Time) (start, end time.Time) {
	year, month, day := t.Date()
	p := period{midnight(year, month, day), midnight(year, month, day+1)}
	return p.start(t), p.end(t)
}

// Month returns the start and the end of the month that holds t, in t's zone.
func Month(t time.Time) (start, end time.Time) {
	year, month, _ := t.Date()
	p := period{midnight(year, month, 1), midnight(year, month+1, 1)}
	return p.start(t), p.end(t)
}

// A period is the readings [from, to) of a wall clock, written as Unix seconds.
type period struct{ from, to int64 }

func midnight(year int, month time.Month, day int) int64 {
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
}

func offset(t time.Time) int64 {
	_, seconds := t.Zone()
	return int64(seconds)
}

func (p period) holds(t time.Time) bool {
	wall := t.Unix() + offset(t)
	return p.from <= wall && wall < p.to
}

// start returns when the wall clock last came into the period, which holds t.
func (p period) start(t time.Time) time.Time {
	for {
		edge := time.Unix(p.from-offset(t), 0)
		change, _ := t.ZoneBounds()
		if change.IsZero() || edge.After(change) {
			return edge
		}
		t = change.Add(-time.Second)
		if !p.holds(t) {
			return change
		}
	}
}

// end returns when the wall clock next goes out of the period, which holds t.
func (p period) end(t time.Time) time.Time {
	for {
		edge := time.Unix(p.to-offset(t), 0)
		// On the last day of a leap year, ZoneBounds can name an end that has passed.
		_, change := t.ZoneBounds()
		if !change.After(t) || edge.Before(change) {
			return edge
		}
		t = change
		if !p.holds(t) {
			return change
		}
	}
}
