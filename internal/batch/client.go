// Package batch gets script calls to Redis and back. It merges concurrent jobs
// into batches, holds each to its deadline whatever the pool does, sheds
// overload before sending, resends only what certainly did not run, and fails
// fast during an outage. It knows no rules and no Redis client.
//
// Each server has a node (node.go) with two queues (queue.go). Workers borrow a
// connection (worker.go, server.go), check it if it was idle (idle.go), and send a
// batch on it (send.go, batch.go), as many at once as the round trip asks for
// (inflight.go). One timer keeps the deadlines and measures silence (watch.go), for
// the circuit breaker (package breaker), which callers probe while it is open (outage.go).
// An answer can still be had after its caller has left (late.go). Before the first
// batch, a worker finds out whether the server is a sharding proxy (proxy.go).
package batch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/breaker"
	"github.com/limiter/limiter/internal/driver"
)

// A Script is Lua that runs a list of jobs.
type Script[J any] struct {
	Source, Hash string
	// Key returns a key of the job. It is called only where a router needs it.
	Key func(job J) string
	// Encode appends the key count, the keys and the arguments for jobs.
	Encode func(args []any, jobs []J) []any
	// EncodeForProxy is Encode for jobs with one Tag. Its first key chooses their shard.
	EncodeForProxy func(args []any, jobs []J) []any
	// Split finds each job's answer in the reply. A job's Err is a
	// [driver.ReplyError] if Redis raised it, and any other is passed on as it
	// is. An error from Split fails all the jobs, and is no outage.
	Split func(reply *Reply, jobs []J, answers []Answer) error
}

// A Reply is that of one script call. All its jobs share it, and only read it.
type Reply struct {
	Cells    []any     // int64, and []byte or string
	Received time.Time // the script ran before it
}

// An Answer is one job's place in a reply, or the reason why it has none.
type Answer struct {
	Reply *Reply
	Err   error
	At    int32 // as small as this, because each waiting caller has several Answers on its stack
	// NotRun says, with an Err, that the job certainly changed nothing.
	NotRun bool
}

// A Call is a job and the terms on which it is sent.
type Call[J any] struct {
	Job    J   // immutable, since it may be read after the caller has left
	Weight int // the cost to Redis, where one counter is 1
	// Tag is a hash of the job's hash tag. When sharded, jobs with equal Tag share a script call.
	Tag uint64
	// SeveralTags says that the job's keys have several hash tags. When sharded, it gets ErrCrossSlot.
	SeveralTags bool
	// Owner identifies the limiter. Owners take turns in a long queue.
	Owner uint64
	// SubjectHash identifies the job's subjects. Those of one owner take turns too.
	SubjectHash uint64
	// Update says that the job is about work that is done or running. It goes before
	// the other jobs, which are decisions. When sharded, it shares no script call.
	Update bool
	// Timeout is the limiter's. Silence is an outage for this call once it has
	// lasted three quarters of it.
	Timeout  time.Duration
	Start    time.Time // a recent reading of the clock
	Deadline time.Time // when to give up: Start plus Timeout, or sooner
	// Grace is how long after its timeout the job's answer is still of use.
	Grace time.Duration
	// Late is set by Do, if the call has a Grace and fails after it was sent.
	Late *LateAnswer
}

var (
	// ErrOutage matches exactly the errors on which a call may fail open.
	ErrOutage = breaker.ErrOutage
	// ErrCrossSlot says that the job did not run because the keys of its script
	// call were, or may be, on several shards. The client has become sharded.
	ErrCrossSlot = errors.New("keys are on several shards")
)

// A Client runs the jobs of one script on one pool. It is safe for concurrent
// use, and holds no goroutine and no connection while idle.
type Client[J any] struct {
	driver       driver.Driver
	script       *Script[J]
	source, hash any // the script's, converted once
	shards       shardFacts
	only         *node[J] // with no router
	nodes        sync.Map // name to *node[J], with a router

	// The runtime refers to a sync.Pool for a while. As pointers, these do not
	// keep the client alive.
	spareCalls, spareWorkers *sync.Pool
}

// shardFacts is what the driver and the server's replies have told a client about shards.
type shardFacts struct {
	oneTagOnly atomic.Bool // a script's keys must have one hash tag: the driver or a cross-slot error has said so
	proxy      atomic.Bool // there is a sharding proxy: the driver or the question has said so
	migrates   atomic.Bool // the shards are a Cluster's: a TRYAGAIN has shown that
}

// New returns a client. It does no I/O.
func New[J any](d driver.Driver, s *Script[J]) *Client[J] {
	c := &Client[J]{driver: d, script: s, source: s.Source, hash: s.Hash, spareCalls: new(sync.Pool), spareWorkers: new(sync.Pool)}
	c.shards.oneTagOnly.Store(d.Sharded)
	c.shards.proxy.Store(d.Proxy)
	if d.Router == nil {
		c.only = newNode(c, "")
	}
	return c
}

// Sharded reports whether the keys of a job must share one hash tag.
func (c *Client[J]) Sharded() bool { return c.shards.oneTagOnly.Load() || c.BehindProxy() }

const (
	// resendPause spaces out resends to a server that needs a moment.
	resendPause = 5 * time.Millisecond
	// mostDoublings bounds a pause that grows.
	mostDoublings = 5
	// quickResends is how many resends may follow each other without that pause.
	quickResends = 4
	// maxUnavailableTries is how often a job finds no server before that is an outage.
	maxUnavailableTries = 3
)

// Do runs a job at most once. The error is the context's if the caller gave up.
//
// Every resend is decided here, and each follows proof that the job did not run.
func (c *Client[J]) Do(ctx context.Context, call *Call[J]) Answer {
	r := route{now: call.Start}
	for {
		n := c.nodeFor(call, &r)
		res := n.do(ctx, r.now, call, r.sending)
		if res.Err == nil {
			return res.Answer
		}
		err := c.reroute(n, &r, &res)
		if err == nil {
			err = n.awaitResend(ctx, call, &r, &res)
		}
		if err != nil {
			res.Err = r.explain(err)
			return res.Answer
		}
	}
}

// A route is where, when and how a job is sent next.
type route struct {
	sending
	node         string    // the name, with a router
	now          time.Time // a recent reading of the clock
	resends      int
	unavailable  int // how often it has found no serving server
	metMigration bool
}

// explain adds the first cause to a timeout, which would otherwise look like overload.
func (r *route) explain(err error) error {
	if r.metMigration && errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the call waited for a hash slot to migrate (TRYAGAIN), and then: %w", err)
	}
	return err
}

func (c *Client[J]) nodeFor(call *Call[J], r *route) *node[J] {
	if c.driver.Router == nil {
		return c.only
	}
	if !r.asking {
		r.node = c.driver.Router.Owner(c.script.Key(call.Job))
	}
	n, ok := c.nodes.Load(r.node)
	if !ok {
		n, _ = c.nodes.LoadOrStore(r.node, newNode(c, r.node))
	}
	return n.(*node[J])
}

// reroute changes the route after a failure on n. If the job may have run,
// or no resend would help, it returns the call's error.
func (c *Client[J]) reroute(n *node[J], r *route, res *result) error {
	switch res.fault {
	case driver.NoScript:
		if r.withSource {
			return res.Err
		}
		r.withSource = true
	case driver.KeyDenied: // the key may be another limiter's
		if r.alone {
			return res.Err
		}
		r.alone = true
	case driver.CrossSlot:
		c.shards.oneTagOnly.Store(true)
		return fmt.Errorf("%w: %w", ErrCrossSlot, res.Err)
	case driver.Redirected:
		if c.driver.Router == nil {
			return fmt.Errorf("the server is part of a Cluster, which needs package cluster: %w", res.Err)
		}
		var reply driver.ReplyError
		errors.As(res.Err, &reply)
		r.node, r.asking = c.driver.Router.Redirect(r.node, reply)
	case driver.Migrating: // the keys of another job may be the ones that have moved
		c.shards.migrates.Store(true)
		r.metMigration = true
		r.asking = false
		r.alone = true
	case driver.PoolFull, driver.DialTimedOut:
	case driver.NotServing, driver.Demoted:
		c.suspect(r.node)
		r.asking = false
		r.unavailable++
		if r.unavailable == maxUnavailableTries {
			return n.reportNotServing(res.Err)
		}
	case driver.ShardDown, driver.WritesRefused: // other calls still get answers, so the circuit breaker stays closed
		return breaker.Outage(res.Err)
	case driver.Broken, driver.TimedOut:
		c.suspect(r.node)
		return res.Err
	default:
		return res.Err
	}
	return nil
}

// awaitResend pauses if the failure needs that. It returns the call's error if no time is left.
func (n *node[J]) awaitResend(ctx context.Context, call *Call[J], r *route, res *result) error {
	if r.resends >= quickResends || needsPause(res.fault) {
		awaitAtMost(ctx, nil, min(pauseBefore(call, r, res), time.Until(call.Deadline)))
	}
	r.resends++
	r.now = time.Now()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case r.now.Before(call.Deadline):
		return nil
	case res.fault == driver.NotServing || res.fault == driver.Demoted:
		return n.reportNotServing(res.Err)
	}
	return res.Err
}

// pauseBefore returns the pause before a resend. A migration may be long, while more and more
// calls wait for its end. So that pause grows, but stays a small part of the timeout.
func pauseBefore[J any](call *Call[J], r *route, res *result) time.Duration {
	if res.fault != driver.Migrating {
		return resendPause
	}
	longest := max(call.Timeout/8, resendPause)
	return min(resendPause<<min(r.resends, mostDoublings), longest)
}

// needsPause reports whether a resend at once would meet the same fault.
func needsPause(fault driver.Fault) bool {
	switch fault {
	case driver.Migrating, driver.PoolFull, driver.DialTimedOut, driver.NotServing, driver.Demoted:
		return true
	}
	return false
}

func (c *Client[J]) suspect(name string) {
	if c.driver.Router != nil {
		c.driver.Router.Suspect(name)
	}
}

// failure returns the result for an error of the driver.
func (c *Client[J]) failure(err error) result {
	return result{Answer{Err: c.driver.Explain(err), NotRun: driver.NotRun(err)}, driver.FaultOf(err)}
}

// awaitAtMost returns when done is closed, ctx ends or d has passed.
func awaitAtMost(ctx context.Context, done <-chan struct{}, d time.Duration) {
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(d):
	}
}
