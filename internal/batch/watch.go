package batch

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

const (
	// The watch ticks ticksPerTimeout times in the shortest timeout of its calls.
	ticksPerTimeout = 16
	minTick         = time.Millisecond
	maxTick         = 100 * time.Millisecond
	// tickPerCall spaces out the ticks of a long queue, since each visits every call.
	tickPerCall = 250 * time.Nanosecond
	// A process is busy if a goroutine that yields waits for busyTurn.
	busyTurn = 10 * time.Millisecond
	// A dial with TLS, AUTH and SELECT may need dialTurns turns of the scheduler.
	dialTurns = 8
)

// A watch is a node's one timer. While there is work, it ends the calls whose
// deadline has passed and measures how long the server has been silent.
//
// A clock alone cannot measure that. In a process that is busy or was paused,
// time passes while the reply waits unread. So each tick yields to the other
// goroutines first, and a late tick counts for little.
type watch struct {
	timer   *time.Timer
	running bool
	due     time.Time     // of the next tick
	ticked  time.Time     // of the last one
	timeout time.Duration // the shortest among the calls
	turn    time.Duration // how long the last tick yielded
}

func (t *watch) period() time.Duration { return min(max(t.timeout/ticksPerTimeout, minTick), maxTick) }

func (t *watch) busy() bool { return t.turn >= busyTurn }

// slack is the extra time that I/O needs because this process is busy.
func (t *watch) slack() time.Duration { return min(dialTurns*t.turn, dialTimeout) }

// watchUntil makes sure that the watch ticks by deadline, and often enough for
// the timeout. It needs n.mu.
func (n *node[J]) watchUntil(now, deadline time.Time, timeout time.Duration) {
	t := &n.watch
	if t.running && timeout >= t.timeout && !deadline.Before(t.due) {
		return
	}
	if !t.running {
		n.breaker.Resumed(now, t.ticked)
		t.running = true
		t.timeout = timeout
		t.ticked = now
		t.due = now.Add(maxTick + 1) // later than any tick, so that one is scheduled below
	}
	t.timeout = min(t.timeout, timeout)
	if due := earlier(deadline, now.Add(t.period())); due.Before(t.due) {
		n.schedule(due)
	}
}

// schedule sets the next tick. It needs n.mu.
func (n *node[J]) schedule(due time.Time) {
	n.watch.due = due
	if n.watch.timer == nil {
		n.watch.timer = time.AfterFunc(time.Until(due), n.tick)
	} else {
		n.watch.timer.Reset(time.Until(due))
	}
}

func (n *node[J]) tick() {
	woke := time.Now()
	runtime.Gosched() // a timer's function runs ahead of the goroutines that read sockets

	n.mu.Lock()
	defer n.mu.Unlock()
	t := &n.watch
	if slices.ContainsFunc(n.workers, func(w *worker[J]) bool { return w.phase != ready && !w.abandoned }) {
		n.mu.Unlock()
		pool := n.server.stats()
		n.mu.Lock()
		n.notePool(pool)
	}
	now := time.Now()
	t.turn = now.Sub(woke)
	n.countSilence(now)
	t.ticked = now

	active := n.active
	next, waiting := n.expireCalls(now)
	n.checkWorkers(now)
	t.running = n.needsWatch(now)
	if t.running {
		soonest := now.Add(time.Duration(waiting) * tickPerCall)
		n.schedule(later(soonest, earlier(next, now.Add(t.period()))))
	}
	if n.active < active {
		n.launch()
	}
	if !t.running && !n.breaker.Closed() {
		n.outliveBreaker()
	}
}

// outliveBreaker keeps the node, and so the owner of its client, alive while the circuit breaker
// is open. A program that makes a limiter for each call would otherwise get a closed one.
func (n *node[J]) outliveBreaker() {
	time.AfterFunc(breaker.OpenTTL, func() { runtime.KeepAlive(n) })
}

// The methods below need n.mu.

// notePool marks the workers that may be waiting for the pool, not the server.
func (n *node[J]) notePool(pool driver.Stats) {
	for _, w := range n.workers {
		needsConnection := w.phase == connecting || (w.phase == sent && pool.Lazy)
		if pool.Full && needsConnection {
			w.waitingForPool = true
		}
	}
}

// countSilence tells the breaker for how long since the last tick the server owed a reply.
func (n *node[J]) countSilence(now time.Time) {
	asked := now
	if began, awaited := n.breaker.AwaitedProbe(now); awaited {
		asked = began
	}
	for _, w := range n.workers {
		waitsForServer := w.phase != ready && !w.waitingForPool
		stillCounts := !w.abandoned || w.awaited(now) || n.stuck()
		if waitsForServer && stillCounts {
			asked = earlier(asked, w.since)
		}
	}
	t := &n.watch
	since := later(asked, later(t.ticked, n.breaker.LastReply()))
	silence := now.Sub(since)
	period := t.period()
	if processWasSlow := now.Sub(t.due) > 2*period || t.turn > period/2; processWasSlow {
		silence = min(silence, period)
	}
	n.breaker.Silent(silence)
}

// expireCalls ends the calls whose deadline has passed. It returns the next
// deadline, and how many calls are left.
func (n *node[J]) expireCalls(now time.Time) (next time.Time, waiting int) {
	next = now.Add(maxTick)
	var shortest time.Duration
	visit := func(p *pending[J]) (ended bool) {
		switch {
		case p.isOver():
			return true
		case !now.Before(p.Deadline):
			n.expire(p, now)
			return true
		}
		shortest = min(cmp.Or(shortest, p.Timeout), p.Timeout)
		waiting++
		if !p.ctxDeadline {
			next = earlier(next, p.Deadline)
		}
		return false
	}
	for _, w := range n.workers {
		for _, p := range w.calls {
			visit(p)
		}
	}
	n.queues.removeIf(visit)
	if !n.breaker.Closed() {
		n.failQueueFast(now)
	}
	if shortest > 0 {
		n.watch.timeout = shortest
	}
	return next, waiting
}

// expire ends a call that has run out of time.
func (n *node[J]) expire(p *pending[J], now time.Time) {
	if !p.ctxDeadline && !p.gone() {
		p.finish(timedOut(n.breaker.TimedOut(now, p.Timeout)))
	}
}

// checkWorkers replaces the workers that hang.
func (n *node[J]) checkWorkers(now time.Time) {
	for _, w := range n.workers {
		inTime := now.Before(w.overdue)
		switch {
		case w.phase == ready:
		case w.phase == connecting && now.Sub(w.since) > dialTimeout+n.watch.slack():
			w.cancel()
			n.abandon(w)
		case w.waitingForPool && !w.abandoned && (w.phase == connecting || inTime):
			n.probeBehindFullPool(w, now)
		case !inTime:
			n.abandon(w)
		}
	}
}

// probeBehindFullPool starts a probe if calls have waited for a worker that waits
// for the pool. With no batch in flight, nothing else can tell whether Redis hangs.
func (n *node[J]) probeBehindFullPool(w *worker[J], now time.Time) {
	stalled := now.Sub(later(w.since, n.breaker.LastReply())) >= n.watch.period()
	hasCalls := n.queues.len()+len(w.calls) > 0
	if stalled && hasCalls && !n.batchInFlight() {
		n.startProbe(now, n.watch.timeout)
	}
}

// needsWatch reports whether any call, probe or worker is left to watch.
func (n *node[J]) needsWatch(now time.Time) bool {
	_, probeAwaited := n.breaker.AwaitedProbe(now)
	return n.queues.len() > 0 || probeAwaited || slices.ContainsFunc(n.workers, func(w *worker[J]) bool {
		dialling := w.phase == connecting && w.ctx.Err() == nil
		return !w.abandoned || w.awaited(now) || dialling
	})
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
