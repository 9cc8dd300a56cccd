package store

import (
	"slices"
	"sync"
	"sync/atomic"
)

// resetsKept is how many keys are remembered at least. A charge from before the
// oldest remembered reset gets no refund, which never creates quota.
const resetsKept = 8192

// A resetLog knows which keys were reset, and which are being reset. It knows keys by their hashes.
type resetLog struct {
	count   atomic.Uint64 // numbers the resets that have ended
	running atomic.Int64  // how many have not

	mu            sync.Mutex
	inFlight      map[uint64][]*resetInFlight // by each of their keys
	recent, older map[uint64]uint64           // a key to the number of its last reset
	olderEnd      uint64                      // the last number in older
	forgotten     uint64                      // the last number that is in neither map
}

// A resetInFlight is a transaction of resets whose result is not known yet.
type resetInFlight struct {
	keys  []uint64
	sent  atomic.Bool
	ended chan struct{}
}

func (l *resetLog) begin(keys []uint64) *resetInFlight {
	r := &resetInFlight{keys: keys, ended: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight == nil {
		l.inFlight = map[uint64][]*resetInFlight{}
	}
	for _, key := range keys {
		l.inFlight[key] = append(l.inFlight[key], r)
	}
	l.running.Add(1)
	return r
}

// end remembers the keys that r has cleared. Their numbers are later than those of
// the charges that raced with r.
func (l *resetLog) end(r *resetInFlight, cleared []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range cleared {
		l.remember(key)
	}
	for _, key := range r.keys {
		l.inFlight[key] = slices.DeleteFunc(l.inFlight[key], func(other *resetInFlight) bool { return other == r })
		if len(l.inFlight[key]) == 0 {
			delete(l.inFlight, key)
		}
	}
	l.running.Add(-1)
	close(r.ended)
}

// remember needs l.mu.
func (l *resetLog) remember(key uint64) {
	if l.recent == nil || len(l.recent) >= resetsKept {
		l.recent, l.older = map[uint64]uint64{}, l.recent
		l.forgotten, l.olderEnd = l.olderEnd, l.count.Load()
	}
	l.recent[key] = l.count.Add(1)
}

// quietSince reports whether no reset has followed so many, and none is in flight. It takes no lock.
func (l *resetLog) quietSince(count uint64) bool {
	// In this order, because a reset that ends is counted before it stops running.
	return l.running.Load() == 0 && l.count.Load() == count
}

// A history says what has happened to a key since a charge.
type history int

const (
	notReset history = iota
	wasReset
	forgotten
	beingReset
)

// since returns the history of a key after so many resets. With beingReset, it returns that reset.
func (l *resetLog) since(count, key uint64) (history, *resetInFlight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case max(l.recent[key], l.older[key]) > count:
		return wasReset, nil
	case len(l.inFlight[key]) > 0:
		return beingReset, l.inFlight[key][0]
	case l.forgotten > count:
		return forgotten, nil
	}
	return notReset, nil
}
