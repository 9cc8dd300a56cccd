package store

import "time"

// A Timeout bounds one call, however many transactions that call needs.
//
// It starts when its deadline is first needed. So a slow rule does not use it up, and a
// decision that never waits, in memory or from an allotment, reads no clock for it.
// A copy that is made after the start has the same deadline.
type Timeout struct {
	Length   time.Duration
	deadline time.Time // zero until it has started
}

// Deadline returns when to give up, given a recent reading of the clock.
func (t *Timeout) Deadline(now time.Time) time.Time {
	if t.deadline.IsZero() {
		t.deadline = now.Add(t.Length)
	}
	return t.deadline
}

// Left returns the time until the deadline.
func (t *Timeout) Left() time.Duration {
	now := time.Now()
	return t.Deadline(now).Sub(now)
}

// Start fixes the deadline, so that copies of t share it.
func (t *Timeout) Start() { t.Deadline(time.Now()) }

// Extend moves the deadline of a timeout that has started.
func (t *Timeout) Extend(d time.Duration) { t.deadline = t.deadline.Add(d) }
