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

// Deadline returns when to give up. If the timeout has not started, it starts at now.
func (t *Timeout) Deadline(now time.Time) time.Time {
	if t.deadline.IsZero() {
		t.deadline = now.Add(t.Length)
	}
	return t.deadline
}

// Left returns the time until the deadline. It starts the timeout too.
func (t *Timeout) Left() time.Duration {
	now := time.Now()
	return t.Deadline(now).Sub(now)
}

// Start fixes the deadline, so that copies of t share it.
func (t *Timeout) Start() { t.Deadline(time.Now()) }

// Extended returns a copy whose deadline is later by d. It starts the timeout too.
func (t *Timeout) Extended(d time.Duration) Timeout {
	return Timeout{t.Length, t.Deadline(time.Now()).Add(d)}
}
