package engine

import (
	"slices"
	"sync"
	"time"
)

const renewalsPerLease = 3

// renewals is the schedule on which the slots of one admission are renewed: three
// times in each lease, and more often after a failure. It runs no goroutine between renewals.
type renewals struct {
	lease time.Duration // the shortest

	mu       sync.Mutex
	began    time.Time // of the latest renewal, or of the admission
	failing  bool      // the latest renewal failed
	holds    []*hold   // not yet released
	stopped  bool
	timer    *time.Timer   // nil while no hold needs renewals
	inFlight chan struct{} // closed when the latest renewal has returned
}

// untilNext needs r.mu.
func (r *renewals) untilNext() time.Duration {
	period := r.lease / renewalsPerLease
	if r.failing {
		period = min(period, repeatEvery)
	}
	return time.Until(r.began.Add(period))
}

// join adds a hold. If no renewals are going, it starts the timer, which calls the hold's renew.
func (r *renewals) join(h *hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds = append(r.holds, h)
	if r.timer == nil && !r.stopped {
		r.timer = time.AfterFunc(r.untilNext(), h.renew)
	}
}

// begin reports whether a renewal may be sent. If so, succeeded or failed must follow it.
// Once the contexts of all the holds have ended, there is none until another hold joins.
func (r *renewals) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	isWanted := slices.ContainsFunc(r.holds, func(h *hold) bool { return h.ctx.Err() == nil })
	if r.stopped || !isWanted {
		r.timer = nil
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
func (r *renewals) leave(h *hold) bool {
	r.mu.Lock()
	r.holds = slices.DeleteFunc(r.holds, func(other *hold) bool { return other == h })
	last := len(r.holds) == 0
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
