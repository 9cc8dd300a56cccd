package limiter

import (
	"archive/zip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// everyZone returns the IANA zones that come with Go.
func everyZone(t *testing.T) []*time.Location {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	archive, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	require.NoError(t, err)
	defer func() { require.NoError(t, archive.Close()) }()
	var zones []*time.Location
	for _, file := range archive.File {
		if loc, err := time.LoadLocation(file.Name); err == nil {
			zones = append(zones, loc)
		}
	}
	require.Greater(t, len(zones), 400)
	return zones
}

// checkSpan checks that the limit at now runs from one change of the local
// date, written in layout, to the next.
func checkSpan(t *testing.T, limit Limit, layout string, now time.Time) {
	span := limit.at(now)
	require.NoError(t, span.validate())
	start, end := time.UnixMilli(span.start), time.UnixMilli(span.start+span.span)
	today := now.In(limit.zone).Format(layout)
	same := func(at time.Time) bool { return at.In(limit.zone).Format(layout) == today }
	if now.Before(start) || !now.Before(end) ||
		same(start.Add(-time.Millisecond)) || !same(start) || !same(end.Add(-time.Millisecond)) || same(end) {
		t.Fatalf("%s in %s at %v runs from %v to %v", limit.kind, limit.zone, now.UTC(), start.UTC(), end.UTC())
	}
	for _, inside := range []time.Time{start, end.Add(-time.Millisecond)} {
		if limit.at(inside) != span {
			t.Fatalf("%s in %s has one counter at %v and another at %v", limit.kind, limit.zone, now.UTC(), inside.UTC())
		}
	}
}

// The years hold skipped and repeated midnights, Samoa's lost day, and a leap
// year beyond the zones' tables of changes.
func TestCalendarLimitsFollowTheLocalDateInEveryZone(t *testing.T) {
	changes := 0
	for _, loc := range everyZone(t) {
		for _, year := range []int{2010, 2011, 2018, 2026, 2027, 2040} {
			for at := time.Date(year, 1, 1, 0, 0, 0, 0, loc); at.Year() == year; changes++ {
				_, change := at.ZoneBounds()
				if !change.After(at) || change.Year() > year {
					change = time.Date(year+1, 1, 1, 12, 0, 0, 0, loc)
				}
				for _, d := range []time.Duration{time.Millisecond, 30 * time.Minute, time.Hour, 3 * time.Hour, 13 * time.Hour, 24 * time.Hour} {
					for _, now := range []time.Time{change.Add(-d), change.Add(d - time.Millisecond)} {
						checkSpan(t, Daily(1, loc), time.DateOnly, now)
						checkSpan(t, Monthly(1, loc), "2006-01", now)
					}
				}
				at = change
			}
		}
	}
	require.Greater(t, changes, 5000)
}
