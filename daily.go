package limiter

import (
	"errors"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/calendar"
)

// Daily admits n units in each calendar day of loc. The day ends when the local
// date changes, whatever that zone's clocks do.
func Daily(n int, loc *time.Location) Limit { return calendarLimit(daily, n, loc) }

// Monthly admits n units in each calendar month of loc.
func Monthly(n int, loc *time.Location) Limit { return calendarLimit(monthly, n, loc) }

func calendarLimit(k kind, n int, loc *time.Location) Limit {
	l := Limit{kind: k, n: int64(n), zone: loc}.checked(bounds.CheckAmount("n", n, bounds.MaxAmount))
	if loc == nil {
		return l.checked(errors.New("the time zone is nil"))
	}
	return l
}

func (l *Limit) followsCalendar() bool { return l.kind == daily || l.kind == monthly }

// at returns a valid Daily or Monthly as the Between that holds now.
func (l *Limit) at(now time.Time) Limit {
	period := calendar.Day
	if l.kind == monthly {
		period = calendar.Month
	}
	start, end := period(now.In(l.zone))
	span := Between(int(l.n), start, end)
	span.name, span.shadow = l.label(), l.shadow
	return span
}

// sameZone compares two zones by their names, and by their offsets in winter and
// in summer. Pointers differ for one zone that was loaded twice, and a fixed zone
// may have no name.
func sameZone(a, b *time.Location) bool {
	sameOffset := func(month time.Month) bool {
		t := time.Date(time.Now().Year(), month, 1, 0, 0, 0, 0, time.UTC)
		_, offsetA := t.In(a).Zone()
		_, offsetB := t.In(b).Zone()
		return offsetA == offsetB
	}
	return a.String() == b.String() && sameOffset(time.January) && sameOffset(time.July)
}
