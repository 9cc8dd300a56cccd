package batch

import (
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// An idle connection may have died, so one that has been idle for long gets a PING
// first. That costs a round trip, and a pool does not say which connection it lends.
// But a pool is a stack: it lends the connection that came back last. Say that one
// answers and comes back while three others are in use. The next worker that borrows
// while three are in use gets that connection, or one that came back later still.

// A worker takes an idle connection from the pool within borrowTime, unless it is preempted.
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
// A worker that waits for a PING counts, or each PING would cause more of them. So does
// one that dials or waits for the pool, since the pool then has no older connection.
func (w *worker[J]) hadConnection(t time.Time) bool {
	if w.phase == connecting {
		return !w.pingFailed && t.Sub(w.since) > borrowTime
	}
	return w.phase == sent
}

// notePingFailed notes that a worker's connection has failed its PING, so that it will take another.
func (n *node[J]) notePingFailed(w *worker[J]) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w.pingFailed = true
	n.distrustIdle()
}

// distrustIdle has every idle connection checked before its next use. It needs n.mu.
func (n *node[J]) distrustIdle() { clear(n.lastAnswer[:]) }
