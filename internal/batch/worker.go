package batch

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

const (
	// maxGoroutines bounds a node's workers and probes, since a Dial or a Do may
	// ignore its deadline and never return.
	maxGoroutines = 64

	// maxPingTimeout bounds the PING on an idle connection, unless round trips are known to be longer.
	maxPingTimeout = 250 * time.Millisecond
	// A dial that takes redialAfter gets another beside it, and goes on until dialTimeout.
	redialAfter = 500 * time.Millisecond
	dialTimeout = breaker.LongestConnect
)

// A phase is what a worker is doing.
type phase int

const (
	ready      phase = iota // about to look at the queue
	connecting              // waiting for the pool, a dial or a PING
	sent                    // waiting for a reply
)

// A worker is a goroutine that sends batches until the queue is empty.
type worker[J any] struct {
	ctx     context.Context // of its dials
	cancel  context.CancelFunc
	batch   batch[J]
	mustAsk bool // before its next batch: see proxy.go

	// Guarded by the node's mutex.
	phase          phase
	since          time.Time     // when the phase began
	overdue        time.Time     // when to abandon it
	calls          []*pending[J] // in flight
	waitingForPool bool
	pingFailed     bool // in this phase, an idle connection has failed its PING
	// abandoned says that it may never return, so another has its place.
	abandoned bool
}

// awaited reports whether callers may still be waiting for the worker's batch.
func (w *worker[J]) awaited(now time.Time) bool { return w.phase == sent && now.Before(w.overdue) }

// launch starts a worker if there is work and room for one. It needs n.mu.
func (n *node[J]) launch() {
	if n.ready > 0 || n.active >= n.mostWorkers() || n.queues.len() == 0 || n.stuck() {
		return
	}
	w, ok := n.client.spareWorkers.Get().(*worker[J])
	if !ok {
		w = &worker[J]{batch: batch[J]{byTag: map[uint64]int{}}}
		w.ctx, w.cancel = context.WithCancel(context.Background())
	}
	n.workers = append(n.workers, w)
	n.active++
	n.ready++
	go n.work(w)
}

// mostWorkers is 1 until the server has said what it is, so that it is asked once. It needs n.mu.
func (n *node[J]) mostWorkers() int {
	if !n.detector.Known() {
		return 1
	}
	return n.inFlight.limit
}

// stuck reports whether no goroutine may be added. It needs n.mu.
func (n *node[J]) stuck() bool { return len(n.workers)+n.probing >= maxGoroutines }

// enter moves a worker to a phase. It needs n.mu.
func (n *node[J]) enter(w *worker[J], p phase, now time.Time) {
	if w.phase == ready {
		n.ready--
	}
	if p == ready {
		n.ready++
	}
	w.phase, w.since = p, now
	w.waitingForPool = false
	w.pingFailed = false
	if p == connecting {
		w.overdue = now.Add(redialAfter + n.watch.slack())
	}
}

// abandon frees the place of a worker. It needs n.mu.
func (n *node[J]) abandon(w *worker[J]) {
	if !w.abandoned {
		w.abandoned = true
		n.active--
	}
}

// batchInFlight reports whether a worker is waiting for a reply. It needs n.mu.
func (n *node[J]) batchInFlight() bool {
	return slices.ContainsFunc(n.workers, func(w *worker[J]) bool { return w.phase == sent && !w.abandoned && !w.waitingForPool })
}

func (n *node[J]) work(w *worker[J]) {
	for {
		check, others, ok := n.next(w)
		if !ok {
			return
		}
		// The connection comes first and the batch second, so that whoever gives
		// up during a dial is not sent.
		conn, err := n.server.connect(w.ctx, check)
		if err != nil {
			pause := n.connectFailed(w, driver.MarkNotRun(err))
			time.Sleep(pause)
			continue
		}
		if w.mustAsk && !n.ask(w, conn) {
			continue
		}
		ioDeadline, ok := n.take(w)
		if !ok {
			conn.close(false)
			continue
		}
		yield := n.exchange(w, conn, ioDeadline, others)
		if yield {
			runtime.Gosched() // those just answered may call again, and fill the next batch
		}
	}
}

// next says how to get the next connection, or retires the worker. others counts
// the other connections in use.
func (n *node[J]) next(w *worker[J]) (check driver.Check, others int, ok bool) {
	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queues.len() == 0 || w.abandoned || n.active > n.inFlight.limit {
		n.retire(w)
		return check, 0, false
	}
	if w.phase != connecting {
		n.enter(w, connecting, now)
	}
	if n.queues.backlog() {
		n.launch()
	}
	w.mustAsk = n.detector.Due(now)
	if w.mustAsk {
		n.detector.Asked(now)
	}
	others = max(n.active-n.ready-1, 0)
	pingTimeout := min(n.watch.timeout/2, maxPingTimeout)
	check.PingNew = !n.breaker.Closed()
	check.Ping = check.PingNew || n.mayBeDead(others, now)
	if check.Ping {
		check.FoundDead = func() { n.notePingFailed(w) }
	}
	check.Timeout = max(pingTimeout, 2*n.inFlight.typical()) + n.watch.slack()
	return check, others, true
}

// retire removes a worker. It needs n.mu.
func (n *node[J]) retire(w *worker[J]) {
	if w.phase == ready {
		n.ready--
	}
	if !w.abandoned {
		n.active--
	}
	n.workers = slices.DeleteFunc(n.workers, func(other *worker[J]) bool { return other == w })
	if w.ctx.Err() == nil {
		*w = worker[J]{ctx: w.ctx, cancel: w.cancel, batch: w.batch, calls: w.calls}
		n.client.spareWorkers.Put(w)
	}
	n.launch()
}

// connectFailed handles a failure to get a connection, and returns a pause.
func (n *node[J]) connectFailed(w *worker[J], err error) time.Duration {
	if w.ctx.Err() != nil {
		return 0
	}
	if driver.HungUp(err) {
		if reason := n.probe(dialTimeout); driver.IsRejection(reason) {
			err = reason
		}
	}
	res := n.client.failure(err)

	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case res.fault == driver.PoolFull:
		w.waitingForPool = true
		return time.Millisecond
	case res.fault == driver.DialTimedOut: // the watch decides whether this is silence
		return resendPause
	case n.batchInFlight(): // the worker that has a connection serves the queue
		return 4 * resendPause
	case driver.IsRejection(err):
		n.breaker.Rejected(res.Err, w.since, now)
	}
	n.failQueue(res)
	n.enter(w, ready, now)
	return 0
}
