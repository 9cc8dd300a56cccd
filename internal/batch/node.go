package batch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/proxydetect"
)

// A node is the client's state for one server. Only its workers and probes touch
// the network, so a caller can leave whatever the pool or the server is doing.
type node[J any] struct {
	client *Client[J]
	server server

	mu       sync.Mutex
	queues   queues[J]
	workers  []*worker[J]
	active   int // workers that are not abandoned
	ready    int // workers that are about to look at the queue
	inFlight inFlight
	watch    watch
	breaker  breaker.Breaker
	detector proxydetect.Detector
	probing  int // how many probes are running
	// needsSource says that the next batch must load the script. The calls that
	// met NOSCRIPT cannot be relied on for that: under overload they are shed.
	needsSource bool
	// lastAnswer[i] is when a connection last answered while i others were in use. See idle.go.
	lastAnswer  [maxInFlight]time.Time
	lastDiscard time.Time // see claimDiscard
}

func newNode[J any](c *Client[J], name string) *node[J] {
	n := &node[J]{client: c, server: server{c.driver.Node(name)}, inFlight: inFlight{limit: minInFlight}}
	if c.driver.Router != nil || c.driver.Proxy {
		n.detector = proxydetect.Settled()
	}
	return n
}

// A sending says how a job is sent this time.
type sending struct {
	withSource bool // send the script's source, not its hash
	asking     bool // follow an ASK
	alone      bool // share no script call
}

// A result is an answer and, if that is an error, its kind.
type result struct {
	Answer
	fault driver.Fault
}

func timedOut(err error) result { return result{Answer{Err: err}, driver.TimedOut} }

// A pending is a call that is queued or in flight.
type pending[J any] struct {
	Call[J]
	sending
	ctx context.Context
	// ctxDeadline says that Deadline is now the context's, which came first. When
	// it passes, the caller leaves by itself, with the context's error.
	ctxDeadline bool

	next *pending[J] // in a fifo
	rank float64     // in an ownerQueue

	state  atomic.Uint32 // queued, taken or over
	result result
	done   chan bool   // receives whether nothing else refers to the pending
	late   chan Answer // receives an answer that comes when the call is over
}

// The states of a pending.
const (
	queued uint32 = iota
	taken         // by a worker, which may have sent it
	over          // it was answered, or its caller has left
)

// take reports whether a worker may send the call. If not, it has just ended unsent.
func (p *pending[J]) take() bool { return p.state.CompareAndSwap(queued, taken) }

func (p *pending[J]) isOver() bool { return p.state.Load() == over }

// finish answers a call that a queue or a worker may still refer to.
func (p *pending[J]) finish(res result) { p.answer(res, false) }

// finishAndRelease answers a call that nothing else refers to, so that its caller
// can recycle it. It reports whether the caller was still waiting.
func (p *pending[J]) finishAndRelease(res result) bool { return p.answer(res, true) }

func (p *pending[J]) answer(res result, reusable bool) bool {
	before := p.state.Swap(over)
	if before == over {
		return false
	}
	p.result = res
	if before == queued {
		p.result.NotRun = true
	}
	p.done <- reusable
	return true
}

func (p *pending[J]) gone() bool { return p.isOver() || p.ctx.Err() != nil }

// do queues a call and waits for its result.
func (n *node[J]) do(ctx context.Context, now time.Time, call *Call[J], how sending) result {
	p := n.newPending(ctx, call, how)
	if err := n.enqueue(p, now); err != nil {
		n.recycle(p)
		return result{Answer{Err: err, NotRun: true}, driver.Broken}
	}
	reusable := p.wait()
	res := p.result
	if reusable {
		n.recycle(p)
	} else if call.Grace > 0 && !res.NotRun {
		call.Late = p.lateAnswer()
	}
	return res
}

func (n *node[J]) newPending(ctx context.Context, call *Call[J], how sending) *pending[J] {
	p, ok := n.client.spareCalls.Get().(*pending[J])
	if !ok {
		p = &pending[J]{done: make(chan bool, 1), late: make(chan Answer, 1)}
	}
	p.Call = *call
	p.sending = how
	p.ctx = ctx
	deadline, hasDeadline := ctx.Deadline()
	p.ctxDeadline = hasDeadline && !deadline.After(p.Deadline)
	if p.ctxDeadline {
		p.Deadline = deadline
	}
	return p
}

// enqueue queues a call, or returns the outage for which the breaker fails it.
func (n *node[J]) enqueue(p *pending[J], now time.Time) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.breaker.Closed() {
		if err := n.checkBreaker(p.ctx, now, p.Timeout); err != nil {
			return err
		}
	}
	n.queues.push(p)
	n.watchUntil(now, p.Deadline, p.Timeout)
	n.launch()
	return nil
}

// wait returns when the call has its result, and reports whether it can be recycled.
func (p *pending[J]) wait() (reusable bool) {
	cancelled := p.ctx.Done()
	if cancelled == nil {
		return <-p.done // much cheaper than a select
	}
	select {
	case reusable = <-p.done:
		return reusable
	case <-cancelled:
		return p.leave()
	}
}

// leave ends a call whose context has ended, unless it has just been answered. Like
// wait, it reports whether the call can be recycled.
func (p *pending[J]) leave() (reusable bool) {
	p.finish(timedOut(p.ctx.Err()))
	return <-p.done
}

func (n *node[J]) recycle(p *pending[J]) {
	p.Call = Call[J]{}
	p.ctx = nil
	p.result = result{}
	p.state.Store(queued)
	n.client.spareCalls.Put(p)
}

// failQueue answers every queued call with res. It needs n.mu.
func (n *node[J]) failQueue(res result) {
	n.queues.removeIf(func(p *pending[J]) bool {
		p.finish(res)
		return true
	})
}
