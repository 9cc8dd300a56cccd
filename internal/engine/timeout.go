package engine

import "github.com/limiter/limiter/internal/store"

// A timeout is that of one call, and the limiter that it is taken from. A rollback
// and each attempt of Wait count as calls of their own.
type timeout struct {
	store.Timeout
	limiter *Limiter
}

// newTimeout returns the limiter's timeout. It has not started.
func (l *Limiter) newTimeout() timeout { return timeout{store.Timeout{Length: l.Timeout}, l} }

// timeoutOf returns the shortest timeout of one or more requests.
func timeoutOf(requests []Request) timeout {
	shortest := requests[0].Limiter
	for _, r := range requests[1:] {
		if r.Limiter.Timeout < shortest.Timeout {
			shortest = r.Limiter
		}
	}
	return shortest.newTimeout()
}
