package batch

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

// probeGrace is how long the caller who starts a probe waits for it.
const probeGrace = 10 * time.Millisecond

// reportOutage opens the breaker, and returns the error for the call that met the cause.
func (n *node[J]) reportOutage(cause error) error {
	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.goDown(now, cause)
}

// probe sends PING on a new connection.
func (n *node[J]) probe(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// TLS 1.3 rejects a certificate after the handshake. If the reset arrives
	// before our first write, the write fails and the reason is never read.
	const tries = 24
	for try := 1; ; try++ {
		err := n.server.probe(ctx)
		if err == nil {
			return nil
		}
		var op *net.OpError
		writeFailed := errors.As(err, &op) && op.Op == "write"
		if !writeFailed || try == tries {
			return driver.MarkNotRun(err)
		}
	}
}

// The methods below need n.mu.

// goDown opens the breaker for all calls, and returns the outage.
func (n *node[J]) goDown(now time.Time, cause error) error {
	err := n.breaker.Down(now, cause)
	n.distrustIdle()
	n.failQueueFast(now)
	return err
}

// failQueueFast answers the queued calls for which the breaker is open.
func (n *node[J]) failQueueFast(now time.Time) {
	n.queues.removeIf(func(p *pending[J]) bool {
		err := n.breaker.Check(now, p.Timeout)
		if err != nil && !p.gone() {
			p.finish(result{Answer{Err: err}, driver.Broken})
		}
		return err != nil
	})
}

// checkBreaker returns the outage that holds for a new call, and starts a probe
// if one is due. It releases n.mu while it waits for that probe.
func (n *node[J]) checkBreaker(ctx context.Context, now time.Time, timeout time.Duration) error {
	if n.breaker.Check(now, timeout) == nil {
		return nil
	}
	if done := n.startProbe(now, timeout); done != nil {
		n.breaker.KeepOpen(now)
		n.mu.Unlock()
		awaitAtMost(ctx, done, min(probeGrace, timeout/2))
		n.mu.Lock()
	}
	return n.breaker.Check(now, timeout)
}

// startProbe starts a probe if one is due, and returns a channel that is closed
// when it ends.
func (n *node[J]) startProbe(now time.Time, timeout time.Duration) <-chan struct{} {
	if !n.breaker.ProbeDue(now) || n.stuck() {
		return nil
	}
	n.probing++
	limit := n.breaker.ProbeStarted(now, timeout)
	limit = max(limit, breaker.ProbeTimeout+n.watch.slack())
	n.watchUntil(now, now.Add(breaker.ProbeTimeout), timeout)

	done := make(chan struct{})
	go func() {
		defer close(done)
		err := n.probe(limit)
		n.mu.Lock()
		defer n.mu.Unlock()
		n.probed(err, now, time.Now())
	}()
	return done
}

// probed tells the breaker the result of a probe.
func (n *node[J]) probed(err error, began, now time.Time) {
	n.probing--
	n.breaker.ProbeEnded(began, now)
	// An error reply, such as having no room for the probe, does not open a closed breaker.
	replied := n.breaker.Closed() && isReply(err)
	heardNothingElse := !n.batchInFlight() && n.breaker.LastReply().Before(began)
	switch {
	case driver.IsRejection(err):
		n.breaker.Rejected(n.client.failure(err).Err, began, now)
	case err == nil || replied:
		n.probeAnswered(began, now)
	case driver.FaultOf(err) == driver.NotServing && heardNothingElse:
		_ = n.goDown(now, n.client.failure(err).Err)
	}
	n.launch()
}

func (n *node[J]) probeAnswered(began, now time.Time) {
	// A server can answer PING and still hold scripts, as under CLIENT PAUSE WRITE.
	if !n.batchInFlight() {
		n.breaker.Heard(now)
	}
	if !n.breaker.Closed() {
		// A worker that has waited twice as long as the probe has a dead connection.
		probeTook := now.Sub(began)
		n.dropWorkersOlderThan(began.Add(-probeTook))
	}
	n.breaker.ProbeAnswered()
}

// dropWorkersOlderThan gives up the workers that have been waiting since before t.
func (n *node[J]) dropWorkersOlderThan(t time.Time) {
	for _, w := range n.workers {
		if w.phase != ready && w.since.Before(t) {
			w.cancel()
			n.abandon(w)
			n.distrustIdle()
		}
	}
}
