package limiter

import (
	"errors"
	"time"
)

// Daily admits n units in each calendar day of loc. The day ends when the local
// date changes, whatever that zone's clocks do.
func Daily(n int, loc *time.Location) Limit { return calendar(daily, n, loc) }

// Monthly admits n units in each calendar month of loc.
func Monthly(n int, loc *time.Location) Limit { return calendar(monthly, n, loc) }

func calendar(k kind, n int, loc *time.Location) Limit {
	l := Limit{kind: k, n: int64(n), zone: loc}.unless(checkAmount("n", n, maxAmount))
	if loc == nil {
		return l.unless(errors.New("the time zone is nil"))
	}
	return l
}

// at returns a Daily or Monthly as the Between that holds now, and any other
// limit as it is.
func (l Limit) at(now time.Time) (Limit, error) {
	if err := l.validate(); err != nil || l.kind != daily && l.kind != monthly {
		return l, err
	}
	now = now.In(l.zone)
	year, month, day := now.Date()
	from, to := midnight(year, month, day), midnight(year, month, day+1)
	if l.kind == monthly {
		from, to = midnight(year, month, 1), midnight(year, month+1, 1)
	}
	span := Between(int(l.n), entered(now, from, to), left(now, from, to))
	span.name, span.shadow = l.label(), l.shadow
	return span, span.validate()
}

// Local midnight may come twice or never, so time.Date cannot find it. The
// functions below work on what a wall clock reads, written as Unix seconds,
// and step through the zone's changes of offset.

func midnight(year int, month time.Month, day int) int64 {
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
}

func offset(t time.Time) int64 {
	_, seconds := t.Zone()
	return int64(seconds)
}

func reads(t time.Time, from, to int64) bool {
	wall := t.Unix() + offset(t)
	return from <= wall && wall < to
}

// entered returns when the wall clock last came into [from, to), where it is at t.
func entered(t time.Time, from, to int64) time.Time {
	for {
		edge := time.Unix(from-offset(t), 0)
		change, _ := t.ZoneBounds()
		if change.IsZero() || edge.After(change) {
			return edge
		}
		if t = change.Add(-time.Second); !reads(t, from, to) {
			return change
		}
	}
}

// left returns when the wall clock next goes out of [from, to), where it is at t.
func left(t time.Time, from, to int64) time.Time {
	for {
		edge := time.Unix(to-offset(t), 0)
		// On the last day of a leap year, ZoneBounds can name an end that has passed.
		_, change := t.ZoneBounds()
		if !change.After(t) || edge.Before(change) {
			return edge
		}
		if t = change; !reads(t, from, to) {
			return change
		}
	}
}
