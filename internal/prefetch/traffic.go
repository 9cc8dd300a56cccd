package prefetch

import (
	"math"
	"time"

	"github.com/limiter/limiter/internal/store"
)

const (
	// A counter is hot while it has hotCalls recent calls.
	hotCalls = 8
	// An allotment is at most one part in roomParts of the room, so that the other processes keep most of it.
	roomParts = 32
	// An allotment that pays for fewer than fewestCalls saves too little.
	fewestCalls = 4
)

// lifeOf returns how long an allotment of the limit lives.
func lifeOf(limit *store.Limit) time.Duration { return min(time.Second, store.Duration(limit.Span)/4) }

// isCounted reports whether a check of a decision is a call that counts as traffic.
func isCounted(tx *store.Tx, c *store.Check) bool { return c.Prefetch && !tx.Op.Peeks() }

// A traffic is the recent calls to one counter, from the limiters that prefetch.
type traffic struct {
	hash         uint64
	calls, units int64 // these halve twice in each life of an allotment
	halfLife     time.Duration
	nextHalving  instant
	used         int64 // the units in use by the store's last answer, or unknown
}

// unknown leaves no room under any limit.
const unknown = math.MaxInt64

func (t *traffic) isHot() bool { return t.calls >= hotCalls }

// age does the halvings that are due.
func (t *traffic) age(now instant) {
	if now < t.nextHalving || t.calls == 0 {
		return
	}
	halvings := 1 + (now-t.nextHalving)/t.halfLife
	t.calls >>= halvings
	t.units >>= halvings
	t.nextHalving += halvings * t.halfLife
}

// A trafficSet has the traffic of the busiest counters of a row. A place with no calls
// is free. Its methods need the row's lock.
type trafficSet [4]traffic

// find returns the traffic of a counter, or nil.
func (s *trafficSet) find(hash uint64) *traffic {
	for i := range s {
		if s[i].hash == hash {
			return &s[i]
		}
	}
	return nil
}

// count counts a call of the check, and reports whether its counter is hot.
func (s *trafficSet) count(hash uint64, c *store.Check, now instant) bool {
	t := s.find(hash)
	if t == nil {
		t = s.leastBusy(now)
		*t = traffic{}
	}
	t.age(now)
	if t.calls == 0 {
		halfLife := lifeOf(c.Limit) / 2
		*t = traffic{hash: hash, halfLife: halfLife, nextHalving: now + halfLife}
	}
	t.calls++
	t.units += c.Cost
	if !t.isHot() {
		t.used = unknown // the answers to cold calls are not read
	}
	return t.isHot()
}

// noteUsed notes the store's answer about a counter, for the size of its next allotment.
func (s *trafficSet) noteUsed(hash uint64, used int64) {
	if t := s.find(hash); t != nil {
		t.used = used
	}
}

// allotmentSize returns how many units to fetch beside the check's cost, which may be 0.
func (s *trafficSet) allotmentSize(hash uint64, c *store.Check) int64 {
	t := s.find(hash)
	if t == nil || !t.isHot() {
		return 0
	}
	room := c.N - t.used
	size := min(t.units/2, room/roomParts)
	if size < fewestCalls*c.Cost {
		return 0
	}
	return size
}

// leastBusy returns the place to give to a new counter.
func (s *trafficSet) leastBusy(now instant) *traffic {
	least := &s[0]
	for i := range s {
		t := &s[i]
		t.age(now)
		if t.isLessBusyThan(least) {
			least = t
		}
	}
	return least
}

// isLessBusyThan prefers the older of two equals, so that a new counter has time for a second call.
func (t *traffic) isLessBusyThan(other *traffic) bool {
	if t.calls == other.calls {
		return t.nextHalving < other.nextHalving
	}
	return t.calls < other.calls
}

// forget makes a counter cold, with no recent calls.
func (s *trafficSet) forget(hash uint64) {
	if t := s.find(hash); t != nil {
		*t = traffic{}
	}
}
