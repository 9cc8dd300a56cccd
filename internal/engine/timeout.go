package engine

import "time"

// A timeout bounds one call, however many transactions that call needs. A rollback
// and each attempt of Wait count as calls of their own.
type timeout struct {
	limiter  *Limiter  // of the call's limiters, the one with the shortest timeout
	deadline time.Time // zero until it has started
}

// timeoutOf returns the timeout for a call with at least one request. It has not started.
func timeoutOf(requests []Request) timeout {
	shortest := requests[0].Limiter
	for _, r := range requests[1:] {
		if r.Limiter.Timeout < shortest.Timeout {
			shortest = r.Limiter
		}
	}
	return timeout{limiter: shortest}
}

// start starts the timeout, unless it is running. Start it after the rules have
// answered, so that a slow rule does not use up the store's time.
func (t *timeout) start() {
	if t.deadline.IsZero() {
		t.deadline = time.Now().Add(t.limiter.Timeout)
	}
}

// extended returns the timeout with a quarter more time.
func (t *timeout) extended() timeout {
	return timeout{t.limiter, t.deadline.Add(t.limiter.Timeout / 4)}
}
