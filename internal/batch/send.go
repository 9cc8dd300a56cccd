package batch

import (
	"slices"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

const (
	// readGrace is how long a reply is awaited after its last caller has left, so
	// that hurried callers do not each cost a connection.
	readGrace = 100 * time.Millisecond
	// With fewer than shortQueue calls waiting, a worker yields to let more come.
	shortQueue = 64
)

// take gives a batch to a worker that has a connection. It reports whether there
// is anything to send, and how long to wait for the reply.
func (n *node[J]) take(w *worker[J]) (ioDeadline time.Time, ok bool) {
	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	hasPlace := n.active < n.inFlight.limit
	if w.abandoned && w.ctx.Err() == nil && hasPlace { // its slow dial has succeeded after all
		w.abandoned = false
		n.active++
	}
	if !w.abandoned {
		n.fill(w, now)
	}
	if len(w.calls) == 0 {
		n.enter(w, connecting, now) // not ready, since closing may block
		return ioDeadline, false
	}
	n.needsSource = false
	n.enter(w, sent, now)
	n.launch()
	lastCaller := now
	for _, p := range w.calls {
		lastCaller = later(lastCaller, p.Deadline)
	}
	margin := readGrace + n.watch.slack()
	w.overdue = lastCaller.Add(margin)
	return n.lastUse(w).Add(margin), true
}

// fill gives the worker a batch: updates first, and then decisions. It needs n.mu.
func (n *node[J]) fill(w *worker[J], now time.Time) {
	updates, decisions := &n.queues.updates, &n.queues.decisions
	reserved := min(decisions.weight, decisionsWeight)
	used := n.fillFrom(updates, batchWeight-reserved, w, now)
	n.fillFrom(decisions, max(batchWeight-used, reserved), w, now)
}

// fillFrom moves calls from a queue to the worker until they fill the room, and
// sheds those that are too late. It returns their weight. It needs n.mu.
func (n *node[J]) fillFrom(q *queue[J], room int, w *worker[J], now time.Time) (weight int) {
	q.prepare(room, now)
	for weight < room && q.len > 0 {
		p := q.pop()
		switch {
		case p.gone():
		case p.SeveralTags && n.client.Sharded(): // it was queued before that was known
			p.finish(result{Answer{Err: ErrCrossSlot}, driver.Other})
		case n.inFlight.tooLate(p.Start, now, p.Deadline, q.load):
			n.expire(p, now)
			if q.load == backlogged {
				q.load = overloaded
			}
		case p.take():
			q.spend(p)
			p.withSource = p.withSource || n.needsSource
			w.calls = append(w.calls, p)
			weight += p.Weight
		}
	}
	if q.len == 0 {
		q.load = light
	}
	return weight
}

// exchange sends the worker's calls, closes conn and answers them. It reports
// whether the worker should yield before its next batch.
func (n *node[J]) exchange(w *worker[J], conn connection, ioDeadline time.Time, others int) (yield bool) {
	b := &w.batch
	b.encode(n.client, w.calls)
	conn.do(ioDeadline, b.commands)
	now := time.Now()
	outcome := b.decode(n.client, now)
	outcome.discard = outcome.discard && n.claimDiscard(now)
	conn.close(outcome.discard)

	n.mu.Lock()
	if outcome.ran {
		n.detector.ScriptRan()
	}
	if outcome.served {
		n.breaker.Served(now)
		n.noteAnswer(now)
		n.inFlight.record(w.since, now, others+1)
	} else if outcome.rejection != nil {
		n.breaker.Rejected(outcome.rejection, w.since, now)
	}
	if outcome.discard || outcome.lost != nil {
		n.distrustIdle()
	}
	n.needsSource = n.needsSource || outcome.noScript
	clear(w.calls)
	w.calls = append(w.calls[:0], b.lost...)
	if outcome.lost == nil {
		n.enter(w, ready, now)
	}
	yield = n.queues.len() < shortQueue && !n.watch.busy()
	farAway := n.inFlight.wanted() > minInFlight
	n.mu.Unlock()

	if farAway {
		pool := n.server.stats()
		n.mu.Lock()
		n.inFlight.setBound(pool)
		n.mu.Unlock()
	}
	b.deliver()
	if outcome.lost != nil {
		n.answerLost(w, outcome.lost)
	}
	return yield
}

// answerLost answers the calls whose connection failed with err. A new connection
// tells why. If it is rejected, there is no outage: Redis hangs up on a client that
// lacks a password or a certificate. If it fails too, the circuit breaker opens.
func (n *node[J]) answerLost(w *worker[J], err error) {
	began := time.Now()
	reason := n.probeWhileAwaited(w)
	notServing := driver.FaultOf(reason) == driver.NotServing
	res := n.client.failure(err)
	switch {
	case driver.IsRejection(reason):
		res = n.client.failure(reason)
	case res.fault == driver.Broken:
		res.Err = breaker.Outage(res.Err)
	case res.fault == driver.TimedOut && notServing:
		res.Err = breaker.Outage(n.client.failure(reason).Err)
	}
	res.NotRun = false // whatever became of the probe

	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	// An error reply, such as having no room for the probe, comes from a server that is there.
	unreachable := notServing && !isReply(reason)
	switch {
	case res.fault == driver.Rejected:
		n.breaker.Rejected(res.Err, w.since, now)
	case unreachable && !n.breaker.LastReply().After(began):
		_ = n.goDown(now, n.client.failure(reason).Err)
	}
	for _, p := range w.calls {
		if !p.gone() {
			p.finish(res)
		}
	}
	w.calls = nil
	n.enter(w, ready, now)
}

// probeWhileAwaited returns the result of the first probe that does not time out,
// or nil if the worker's callers leave first. Meanwhile the watch counts silence
// and keeps their deadlines.
func (n *node[J]) probeWhileAwaited(w *worker[J]) error {
	for slices.ContainsFunc(w.calls, func(p *pending[J]) bool { return !p.gone() }) {
		err := n.probe(min(time.Until(w.overdue), dialTimeout))
		if driver.FaultOf(err) != driver.DialTimedOut {
			return err
		}
		time.Sleep(resendPause)
	}
	return nil
}
