package batch

import (
	"errors"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

// A sharding proxy sends a script call to the shard of its first key, and checks no other.
// This file asks the question of package proxydetect, and has what else differs behind a proxy.

// NoSuchScript is a hash that names no script.
var NoSuchScript = strings.Repeat("0", 40)

// BehindProxy reports whether the pool is said or found to lead to a sharding proxy.
func (c *Client[J]) BehindProxy() bool { return c.shards.proxy.Load() }

// encoder returns the function that makes the arguments of a script call.
func (c *Client[J]) encoder() func(args []any, jobs []J) []any {
	if c.BehindProxy() && !c.shards.migrates.Load() {
		return c.script.EncodeForProxy
	}
	return c.script.Encode
}

// ask asks the question on conn, and reports whether conn can still take a batch. If not, it has closed it.
func (n *node[J]) ask(w *worker[J], conn connection) bool {
	question := []driver.Command{{Args: []any{"EVALSHA", NoSuchScript, 0}}} // Envoy would take a further argument for a key
	conn.do(n.deadlineOfQueue(), question)
	err := question[0].Err
	fault := driver.FaultOf(err)
	if fault == driver.NoScript {
		n.noteAnswerToQuestion(func(time.Time) { n.detector.NoScript() })
		return true
	}

	conn.close(fault == driver.Demoted)
	n.mu.Lock()
	n.distrustIdle() // a proxy may hang up after its reply
	callsNeedAnswer := !n.detector.Known()
	n.mu.Unlock()
	switch outage := n.outageBehind(err); {
	case outage == nil:
		n.noteAnswerToQuestion(n.detector.Refused)
	case callsNeedAnswer:
		time.Sleep(n.connectFailed(w, driver.MarkNotRun(outage)))
	}
	return false
}

// deadlineOfQueue returns when the last of the queued calls will have left.
func (n *node[J]) deadlineOfQueue() time.Time {
	last := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queues.each(func(p *pending[J]) { last = later(last, p.Deadline) })
	return last.Add(readGrace + n.watch.slack())
}

// outageBehind returns the outage or rejection for which the question failed with err.
// It returns nil if the question itself was refused.
func (n *node[J]) outageBehind(err error) error {
	switch {
	case driver.FaultOf(err) == driver.Broken:
		return n.probe(dialTimeout) // like a slow dial, it may outlast these callers and serve later ones
	case isReply(err) && !driver.NotRun(err): // a server's own reasons all say that nothing ran
		return nil
	}
	return err
}

func isReply(err error) bool { return errors.As(err, new(driver.ReplyError)) }

// noteAnswerToQuestion gives the detector an event.
func (n *node[J]) noteAnswerToQuestion(event func(now time.Time)) {
	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	event(now)
	n.client.shards.proxy.Store(n.detector.Proxy())
	n.breaker.Heard(now)
}

// reportNotServing returns the outage for a call that has found no serving server. A reply
// through a proxy is about one shard, so it leaves the circuit breaker closed.
func (n *node[J]) reportNotServing(cause error) error {
	if n.client.BehindProxy() && isReply(cause) {
		return breaker.Outage(cause)
	}
	return n.reportOutage(cause)
}

// discardEvery spaces out the new connections to a proxy that has a demoted shard. They
// help only if it is no sharding proxy after all, and its address now leads to the new master.
const discardEvery = time.Second

// claimDiscard reports whether a connection that has met a demoted master is closed, and notes that.
func (n *node[J]) claimDiscard(now time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.client.BehindProxy() && now.Sub(n.lastDiscard) < discardEvery {
		return false
	}
	n.lastDiscard = now
	return true
}
