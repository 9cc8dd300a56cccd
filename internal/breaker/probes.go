package breaker

import "time"

const (
	// ProbeTimeout ends a probe that hangs, so that the next one finds the server
	// within a second of its return.
	ProbeTimeout = 500 * time.Millisecond
	// Every slowProbeEvery-th probe lasts slowProbeTimeout or the limiter's timeout,
	// beside those that follow it, in case the server is there but far away.
	slowProbeEvery   = 4
	slowProbeTimeout = 2 * time.Second
	// The first quickProbes follow each other at once, and the rest after probePause.
	quickProbes = 3
	probePause  = 100 * time.Millisecond
)

// A probeSchedule says when the next probe is due. A probe is a PING on a new connection.
type probeSchedule struct {
	count int       // since a batch was last served
	began time.Time // of the newest; zero once it has ended
	next  time.Time
}

func (s *probeSchedule) restart() { s.count, s.next = 0, time.Time{} }

// ProbeDue reports whether a probe may start.
func (b *Breaker) ProbeDue(now time.Time) bool { return !now.Before(b.probes.next) }

// AwaitedProbe returns when the newest probe began, and whether its answer is still expected.
func (b *Breaker) AwaitedProbe(now time.Time) (began time.Time, awaited bool) {
	began = b.probes.began
	return began, !began.IsZero() && now.Sub(began) < LongestConnect
}

// ProbeStarted is the event that a probe has started for a call with the timeout.
// It returns the least time that the probe must get.
func (b *Breaker) ProbeStarted(now time.Time, timeout time.Duration) time.Duration {
	s := &b.probes
	s.count++
	s.began, s.next = now, now.Add(ProbeTimeout)
	if s.count%slowProbeEvery == 0 || b.state == closed {
		return max(slowProbeTimeout, min(timeout, LongestConnect))
	}
	return ProbeTimeout
}

// ProbeEnded is the event that a probe has ended, with any result.
func (b *Breaker) ProbeEnded(began, now time.Time) {
	s := &b.probes
	if !began.Equal(s.began) { // a newer one has set the schedule
		return
	}
	s.began = time.Time{}
	s.next = now
	if s.count > quickProbes {
		s.next = now.Add(probePause)
	}
}

// ProbeAnswered is the event that a probe has found the server.
func (b *Breaker) ProbeAnswered() { b.close() }
