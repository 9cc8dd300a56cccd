package engine

import (
	"errors"
	"slices"
	"sync"
)

// A correction is the one refund or settlement of an admission. It keeps what is
// left to send, so that each change is applied once however often it is tried.
type correction struct {
	method method

	mu       sync.Mutex
	unsent   []*change // these certainly did not run; an attempt in flight owns them, with no lock
	failures []error   // of the changes that may have run, or can never be made
	inFlight *attempt
}

type method uint8

const (
	byRefund method = iota
	bySettlement
)

// An attempt is one sending of a correction's unsent changes.
type attempt struct {
	ended chan struct{}
	err   error // set before ended is closed
}

// correct tries the admission's correction. The first call decides its method and its
// changes. A call by the other method is skipped.
func (a *Admission) correct(m method, changes []*change, send func(unsent []*change) error) (skipped bool, err error) {
	a.correction.CompareAndSwap(nil, &correction{method: m, unsent: changes})
	c := a.correction.Load()
	if c.method != m {
		return true, nil
	}
	return c.try(send)
}

// errInterrupted is for the calls that share an attempt whose own caller gets a panic.
var errInterrupted = errors.New("limiter: a rule panicked in another call, so the settlement is not complete")

// try calls send with the changes that are left, and returns nil only if all the
// changes have been applied. It skips send if none is left, or if another call is
// sending them, whose result it then shares.
func (c *correction) try(send func(unsent []*change) error) (skipped bool, err error) {
	c.mu.Lock()
	if other := c.inFlight; other != nil {
		c.mu.Unlock()
		<-other.ended
		return true, other.err
	}
	earlierFailure := errors.Join(c.failures...)
	if len(c.unsent) == 0 {
		c.mu.Unlock()
		return true, earlierFailure
	}
	own := &attempt{ended: make(chan struct{}), err: errInterrupted}
	c.inFlight = own
	c.mu.Unlock()

	defer c.endAttempt()
	err = send(c.unsent)
	if earlierFailure != nil {
		err = errors.Join(earlierFailure, err)
	}
	own.err = err
	return false, err
}

// endAttempt removes the changes that were sent, and keeps their errors.
func (c *correction) endAttempt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tried := range c.unsent {
		if tried.sent && tried.err != nil && !slices.Contains(c.failures, tried.err) {
			c.failures = append(c.failures, tried.err)
		}
	}
	c.unsent = slices.DeleteFunc(c.unsent, func(tried *change) bool { return tried.sent })
	close(c.inFlight.ended)
	c.inFlight = nil
}
