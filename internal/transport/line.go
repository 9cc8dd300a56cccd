package transport

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An attempt is one sending of a job.
type attempt[J Job] struct {
	job      J
	deadline time.Time
	load     bool // send the script's source, not its hash
	asking   bool // follow an ASK
}

// A call is an attempt on its way, with a caller waiting for it.
type call[J Job] struct {
	attempt[J]
	ctx    context.Context
	queued time.Time
	leaves time.Time // the caller's own deadline, if that comes first
	over   atomic.Bool
	answer Answer
	done   chan bool // receives whether the call may be reused
}

// finish answers the call, unless it has been answered or given up.
func (c *call[J]) finish(answer Answer, reusable bool) {
	if c.over.CompareAndSwap(false, true) {
		c.answer = answer
		c.done <- reusable
	}
}

func (c *call[J]) gone() bool { return c.over.Load() || c.ctx.Err() != nil }

// A line is the queue for one server. Lanes touch the network, so that a caller
// can leave whatever the pool or the server is doing. The exception is in alone.go.
type line[J Job] struct {
	client *Client[J]
	pool   func() Pool

	mu     sync.Mutex
	queue  []*call[J]
	wanted time.Time // when the last caller in the queue stops waiting
	lanes  []*lane[J]
	active int // lanes that have not been written off

	heard     time.Time     // the last sign that Redis is not the holdup
	roundTrip time.Duration // of the last batch
	cut       time.Time     // when a lone caller last left in mid-call, which costs a connection
	doubt     bool          // a connection failed, so idle ones may be dead

	timer *time.Timer // one for all the line's deadlines
	due   time.Time   // when it fires; zero if it is not set

	outage outage
}

// do queues an attempt and waits for its answer.
func (l *line[J]) do(ctx context.Context, now time.Time, try *attempt[J]) Answer {
	c, ok := l.client.calls.Get().(*call[J])
	if !ok {
		c = &call[J]{done: make(chan bool, 1)}
	}
	c.attempt, c.ctx, c.queued, c.leaves = *try, ctx, now, time.Time{}
	c.over.Store(false)
	wanted := try.deadline
	if own, ok := ctx.Deadline(); ok && own.Before(wanted) {
		c.leaves, wanted = own, own
	}

	l.mu.Lock()
	if err := l.gate(ctx, now); err != nil {
		l.mu.Unlock()
		return Answer{Err: err}
	}
	if !l.carryAlone(now, c) {
		if len(l.queue) == 0 || wanted.After(l.wanted) {
			l.wanted = wanted
		}
		l.queue = append(l.queue, c)
		l.arm(try.deadline)
		l.launch(now)
	}
	l.mu.Unlock()

	select {
	case reusable := <-c.done:
		answer := c.answer
		if reusable {
			c.attempt, c.ctx, c.answer = attempt[J]{}, nil, Answer{}
			l.client.calls.Put(c)
		}
		return answer
	case <-ctx.Done():
		c.over.Store(true)
		return Answer{Err: ctx.Err()}
	}
}

// The methods below need l.mu.

// arm makes sure that expire runs by t.
func (l *line[J]) arm(t time.Time) {
	if !l.due.IsZero() && !t.Before(l.due) {
		return
	}
	l.due = t
	if l.timer != nil {
		l.timer.Reset(max(time.Until(t), time.Millisecond))
		return
	}
	l.timer = time.AfterFunc(time.Until(t), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.due = time.Time{}
		l.expire(time.Now())
	})
}

// expire fails the calls whose time is up, and decides whose fault that is.
// Redis is to blame only if it was silent for most of a call's wait; otherwise
// the call was lost in a flood, which must not pass for an outage.
func (l *line[J]) expire(now time.Time) {
	if l.starved() {
		l.heard = now
	}
	since := now.Add(-l.client.timeout * 3 / 4)
	var silent bool
	var next time.Time
	visit := func(calls []*call[J]) {
		for _, c := range calls {
			switch {
			case c.gone():
			case now.Before(c.deadline):
				if next.IsZero() || c.deadline.Before(next) {
					next = c.deadline
				}
			case !c.leaves.IsZero(): // its own context is ending it
			case l.heard.Before(since) && c.queued.Before(since):
				silent = true
				c.finish(Answer{Err: cannotReach(errSilent)}, false)
			default:
				c.finish(Answer{Err: errBacklog}, false)
			}
		}
	}
	visit(l.queue)
	l.queue = slices.DeleteFunc(l.queue, (*call[J]).gone)
	for _, lane := range l.lanes {
		visit(lane.calls)
		if now.Sub(lane.since) > max(l.client.timeout, minWait) {
			l.writeOff(lane)
		}
	}
	if silent {
		l.trip(now, errSilent)
	}
	if !next.IsZero() {
		l.arm(next)
	}
	l.launch(now)
}

// failQueue answers every queued call with err.
func (l *line[J]) failQueue(err error) {
	for _, c := range l.queue {
		c.finish(Answer{Err: err}, false)
	}
	l.queue = nil
}
