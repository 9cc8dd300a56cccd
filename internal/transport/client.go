// Package transport gets script calls to Redis and back. It merges concurrent
// jobs into one call, holds them to a timeout whatever the pool does, resends
// only what Redis certainly did not run, and fails fast during an outage. It
// knows nothing of what the script does.
package transport

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A Job is one caller's atomic share of a script call.
type Job interface {
	// Key returns a key of the job, by which a Cluster routes it.
	Key() string
	// Weight is the job's cost to Redis, where one integer counter is 1.
	Weight() int
}

// A Script is Lua that runs a list of jobs.
type Script[J Job] struct {
	Source, Hash string
	// Encode appends the key count, the keys and the arguments for jobs.
	Encode func(args []any, jobs []J) []any
	// Split finds each job's answer in the reply.
	Split func(reply *Reply, jobs []J, answers []Answer) error
}

// A Reply is that of one script call. All its jobs share it, and only read it.
type Reply struct {
	Cells     []any
	RoundTrip time.Duration // the script ran within it
}

// An Answer is one job's place in a reply, or the reason it has none.
type Answer struct {
	Reply *Reply
	At    int
	Err   error
}

// A Client runs the jobs of one script on one pool. It is safe for concurrent
// use, and holds no goroutine and no connection while idle.
type Client[J Job] struct {
	script  *Script[J]
	timeout time.Duration
	router  Router
	sharded atomic.Bool
	only    *line[J] // when there is no router
	lines   sync.Map // node address to *line[J], when there is one
	calls   sync.Pool
	batches sync.Pool
}

// New returns a client that gives each job the timeout. It does no I/O.
func New[J Job](pool Pool, script *Script[J], timeout time.Duration) *Client[J] {
	c := &Client[J]{script: script, timeout: timeout}
	if s, ok := pool.(shardedPool); ok {
		c.sharded.Store(true)
		c.router = s.sharding().router
	}
	if p, ok := pool.(proxy); ok {
		pool = p.Pool
	}
	c.only = &line[J]{client: c, pool: func() Pool { return pool }}
	return c
}

// Sharded reports whether the keys of a job must share one hash tag.
func (c *Client[J]) Sharded() bool { return c.sharded.Load() }

const (
	// resendPause spaces out resends to a server that needs a moment.
	resendPause = 5 * time.Millisecond
	// turnaways is how often a job may find nobody serving before that is an outage.
	turnaways = 3
	// quickHops is how many redirections are followed without a pause.
	quickHops = 4
)

// Do runs job at most once. The error is the context's if the caller gave up,
// and matches ErrUnreachable if no serving Redis could be reached.
//
// Every resend is decided here, and each follows proof that the job did not run.
func (c *Client[J]) Do(ctx context.Context, job J) Answer {
	now := time.Now()
	try := attempt[J]{job: job, deadline: now.Add(c.timeout)}
	var node string
	for hops, turnedAway := 0, 0; ; hops++ {
		if c.router != nil && !try.asking {
			node = c.router.Owner(job.Key())
		}
		line := c.line(node)
		answer := line.do(ctx, now, &try)
		err := answer.Err
		if err == nil {
			return answer
		}

		pause := hops >= quickHops
		switch fault := classify(err); {
		case fault == noScript && !try.load:
			try.load = true
		case fault == crossSlot:
			c.sharded.Store(true)
			return Answer{Err: fmt.Errorf("%w: %w", ErrCrossSlot, err)}
		case fault == redirected && c.router != nil:
			node, try.asking = c.router.Redirect(node, err)
		case fault == redirected:
			return Answer{Err: fmt.Errorf("the server is part of a Cluster, which needs package cluster: %w", err)}
		case fault == migrating:
			try.asking, pause = false, true
		case fault == notServing || fault == demoted:
			c.suspect(node)
			try.asking, pause = false, true
			if turnedAway++; turnedAway == turnaways {
				return Answer{Err: line.report(err)}
			}
		case fault == unreachable || !isReply(err): // callers may leave before a hung node is known to be
			c.suspect(node)
			return answer
		default:
			return answer
		}

		if pause {
			await(ctx, nil, resendPause)
		}
		if ctx.Err() != nil {
			return Answer{Err: ctx.Err()}
		}
		if now = time.Now(); !now.Before(try.deadline) {
			if turnedAway > 0 {
				err = line.report(err)
			}
			return Answer{Err: err}
		}
	}
}

func (c *Client[J]) line(node string) *line[J] {
	if c.router == nil {
		return c.only
	}
	l, ok := c.lines.Load(node)
	if !ok {
		l, _ = c.lines.LoadOrStore(node, &line[J]{client: c, pool: func() Pool { return c.router.Node(node) }})
	}
	return l.(*line[J])
}

func (c *Client[J]) suspect(node string) {
	if c.router != nil {
		c.router.Suspect(node)
	}
}

// await returns when done closes, ctx ends or d has passed.
func await(ctx context.Context, done <-chan struct{}, d time.Duration) {
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(d):
	}
}
