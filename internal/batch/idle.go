package batch

import (
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// An idle connection may have died, so one that has been idle for long gets a PING
// first. That costs a round trip, and a pool does not say which connection it lends.
// But pools lend the newest first. So the connection that is lent while i others are
// in use has been idle, at the longest, since one answered while i others were in use.

// borrowTime is ample for a worker to take an idle connection from the pool.
const borrowTime = 250 * time.Microsecond

// mayBeDead reports whether the next connection needs a PING, with so many others in use. It needs n.mu.
func (n *node[J]) mayBeDead(others int, now time.Time) bool {
	return now.Sub(n.lastAnswer[others]) > driver.TrustIdle
}

// noteAnswer notes that a worker's connection answered at now, and then went back to the pool. It needs n.mu.
func (n *node[J]) noteAnswer(now time.Time) {
	inUse := 0
	for _, w := range n.workers {
		if !w.abandoned && w.hadConnection(now) {
			inUse++
		}
	}
	others := max(inUse-1, 0)
	n.lastAnswer[others] = now
}

// hadConnection reports whether the worker had its connection at t. If not, it may
// yet take the one that has just answered, and leave an older one for the next worker.
//
// A worker that waits for a PING has one. Otherwise each PING would cause more of them.
func (w *worker[J]) hadConnection(t time.Time) bool {
	if w.phase == connecting {
		return !w.foundDead && t.Sub(w.since) > borrowTime
	}
	return w.phase == sent
}

// foundDead notes that a worker's connection has failed its PING, so that it will take another.
func (n *node[J]) foundDead(w *worker[J]) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w.foundDead = true
	n.distrustIdle()
}

// distrustIdle has every idle connection checked before its next use. It needs n.mu.
func (n *node[J]) distrustIdle() { clear(n.lastAnswer[:]) }
