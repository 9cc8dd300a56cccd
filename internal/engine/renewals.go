package engine

import (
	"sync"
	"time"
)

// renewals is the schedule on which the slots of one admission are renewed: three
// times in each lease. It runs no goroutine between renewals.
type renewals struct {
	lease time.Duration // the shortest

	mu       sync.Mutex
	renewed  time.Time
	holds    int
	stopped  bool
	timer    *time.Timer
	inFlight chan struct{} // closed when the latest renewal has returned
}

func (r *renewals) untilNext() time.Duration { return time.Until(r.renewed.Add(r.lease / 3)) }

// join adds a hold. The first one starts the timer, which calls its renew.
func (r *renewals) join(renew func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds++
	if r.timer == nil && !r.stopped {
		r.timer = time.AfterFunc(r.untilNext(), renew)
	}
}

// begin reports whether a renewal may be sent. If so, finish must follow it.
func (r *renewals) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return false
	}
	r.renewed = time.Now()
	r.inFlight = make(chan struct{})
	return true
}

// finish schedules the next renewal.
func (r *renewals) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.inFlight)
	if !r.stopped {
		r.timer.Reset(r.untilNext())
	}
}

// leave removes a hold, and reports whether that has stopped the renewals.
func (r *renewals) leave() bool {
	r.mu.Lock()
	r.holds--
	last := r.holds == 0
	r.mu.Unlock()
	return last && r.stop()
}

// stop ends the renewals, and reports whether they were still going. It waits for
// one that is in flight, which would otherwise take a freed slot again.
func (r *renewals) stop() bool {
	r.mu.Lock()
	wasGoing := !r.stopped
	r.stopped = true
	if r.timer != nil {
		r.timer.Stop()
	}
	inFlight := r.inFlight
	r.mu.Unlock()
	if inFlight != nil {
		<-inFlight
	}
	return wasGoing
}
