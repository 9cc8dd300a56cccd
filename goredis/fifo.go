package goredis

import (
	"sync"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// A rotation follows a pool with PoolFIFO. That lends the connection that has been idle for the
// longest, where package batch expects the one that has just answered. So calls that come
// often can still get a connection that a NAT has dropped.
type rotation struct {
	mu      sync.Mutex
	borrows []time.Time // the latest, oldest first
}

// borrow notes that a connection is taken from so many idle ones. It reports whether
// that connection may have been idle for long: it was last used that many borrows ago.
func (r *rotation) borrow(idle int) (mayBeDead bool) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.borrows = append(r.borrows, now)
	if len(r.borrows) <= idle {
		return true
	}
	r.borrows = r.borrows[len(r.borrows)-1-idle:]
	return now.Sub(r.borrows[0]) > driver.TrustIdle
}
