package engine

import (
	"sync"
	"time"
)

// renewals is the schedule on which the slots of one admission are renewed: three
// times in each lease, and more often after a failure. It runs no goroutine between renewals.
type renewals struct {
	lease   time.Duration // the shortest
	freeing sync.Once     // starts keepFreeing

	mu       sync.Mutex
	began    time.Time // of the latest renewal, or of the admission
	failing  bool      // the latest renewal failed
	holds    int
	stopped  bool
	timer    *time.Timer
	inFlight chan struct{} // closed when the latest renewal has returned
}

// untilNext needs r.mu.
func (r *renewals) untilNext() time.Duration {
	period := r.lease / 3
	if r.failing {
		period = min(period, repeatEvery)
	}
	return time.Until(r.began.Add(period))
}

// join adds a hold. The first one starts the timer, which calls its renew.
func (r *renewals) join(renew func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds++
	if r.timer == nil && !r.stopped {
		r.timer = time.AfterFunc(r.untilNext(), renew)
	}
}

// begin reports whether a renewal may be sent. If so, succeeded or failed must follow it.
func (r *renewals) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return false
	}
	r.began = time.Now()
	r.inFlight = make(chan struct{})
	return true
}

func (r *renewals) succeeded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing = false
	r.scheduleNext()
}

// failed reports whether the renewal before this one failed too.
func (r *renewals) failed() (isRepeat bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isRepeat = r.failing
	r.failing = true
	r.scheduleNext()
	return isRepeat
}

// scheduleNext ends the renewal in flight. It needs r.mu.
func (r *renewals) scheduleNext() {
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
