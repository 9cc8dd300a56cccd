package goredis

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/driver"
)

// A serverClient is the client of one server: a [*redis.Client], or a type that embeds one.
type serverClient interface {
	Options() *redis.Options
	PoolStats() *redis.PoolStats
	WithTimeout(time.Duration) *redis.Client
}

// A node is the [driver.Node] of one server. It is also its own [driver.Conn],
// because go-redis takes a connection inside each command.
type node struct {
	sender
	server   atomic.Value // a Cluster or Ring may replace it
	rotation rotation
}

func newNode(client redis.UniversalClient, s serverClient) *node {
	n := &node{sender: sender{client: client}}
	n.server.Store(s)
	return n
}

func (n *node) current() serverClient { return n.server.Load().(serverClient) }

// Conn makes sure that the pool has a good idle connection. Otherwise Do would
// wait for one, and then send calls whose callers have left.
func (n *node) Conn(ctx context.Context, check driver.Check) (driver.Conn, error) {
	stats, idle := n.pool()
	if n.current().Options().PoolFIFO && n.rotation.borrow(idle) {
		check.Ping = true // if that connection is alive, so is the next, which has been idle for less
	}
	if idle > 0 && !check.Ping {
		return n, nil
	}
	if idle > 0 {
		brief, cancel := context.WithTimeout(ctx, check.Timeout)
		defer cancel()
		if n.ping(brief, check.Timeout) == nil {
			return n, nil
		}
		check.ReportDead()
		n.dropIdle()
	}
	connect := func(ctx context.Context) error { return n.ping(ctx, n.current().Options().ReadTimeout) }
	if stats.Full {
		return n, connect(ctx)
	}
	if n.current().Options().Addr == failoverAddr {
		// Its dials wait for each other, so a probe beside one would be late.
		if err := n.Probe(ctx); err != nil {
			return nil, err
		}
		return n, connect(ctx)
	}
	return n, connectOrProbe(ctx, connect, n.Probe)
}

func (n *node) Do(deadline time.Time, commands []driver.Command) {
	n.sender.Do(deadline, commands)
	// go-redis follows redirections. One that is left over comes from a node that
	// was replaced under its address, and names that address.
	if slices.ContainsFunc(commands, func(c driver.Command) bool { return driver.FaultOf(c.Err) == driver.Redirected }) {
		n.dropIdle()
	}
}

func (n *node) Close(discard bool) {
	if discard {
		n.dropIdle()
	}
}

// Probe dials outside the client. If that fails, it still reports a client that is closed.
func (n *node) Probe(ctx context.Context) error {
	err := probe(ctx, n.current().Options())
	if err != nil && n.isClosed() {
		return translate(redis.ErrClosed)
	}
	return err
}

// isClosed sends nothing. go-redis has no method for it, but it looks whether its pool
// is closed before it looks at a command's context.
func (n *node) isClosed() bool {
	client := n.copyClient(time.Nanosecond)
	client.Options().Limiter = nil // this failure must not trip the importer's circuit breaker
	return errors.Is(client.Process(cancelled, onceCmd{redis.NewCmd(cancelled, "ping")}), redis.ErrClosed)
}

func (n *node) Stats() driver.Stats {
	stats, _ := n.pool()
	return stats
}

// pool describes the pool that Do uses, and counts its idle connections.
func (n *node) pool() (_ driver.Stats, idle int) {
	s := n.current()
	opts, main := s.Options(), s.PoolStats()
	size := opts.PoolSize
	if opts.MaxActiveConns > 0 {
		size = min(size, opts.MaxActiveConns)
	}
	stats := driver.Stats{MaxActive: size, MaxIdle: size, Full: int(main.TotalConns-main.IdleConns) >= size, Lazy: true}
	idle = int(main.IdleConns)
	if own := main.PipelineStats; own != nil && n.pipelines.Load() {
		size = cmp.Or(opts.PipelinePoolSize, redis.DefaultPipelinePoolSize)
		stats.MaxActive += size
		stats.MaxIdle = size
		if int(own.TotalConns-own.IdleConns) < size { // otherwise pipelines use the main pool
			stats.Full = false
			idle = int(own.IdleConns)
		}
	}
	if opts.MaxIdleConns > 0 {
		stats.MaxIdle = min(stats.MaxIdle, opts.MaxIdleConns)
	}
	return stats, idle
}

// ping checks a connection of the pool that Do uses. timeout bounds each read and write.
func (n *node) ping(ctx context.Context, timeout time.Duration) error {
	return n.pingThrough(ctx, n.copyClient(timeout))
}

// copyClient returns a client that shares the server's pools, and has options of its own.
func (n *node) copyClient(timeout time.Duration) *redis.Client {
	client := n.current().WithTimeout(timeout)
	recoverInLogin(client.Options())
	return client
}

// pingThrough is ping through a client from copyClient.
func (n *node) pingThrough(ctx context.Context, client *redis.Client) error {
	return checkServer(ctx, client.Options().Addr, func(cmd redis.Cmder) error {
		if !n.pipelines.Load() {
			return client.Process(ctx, cmd)
		}
		_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Process(ctx, cmd) })
		return err
	})
}

// dropIdle closes the idle connections. go-redis has no method for that, but it
// closes a connection on which a command has timed out.
func (n *node) dropIdle() {
	ctx, cancel := context.WithTimeout(context.Background(), probeAfter) // in case it has to dial
	defer cancel()
	impatient := n.copyClient(time.Nanosecond)
	impatient.Options().Limiter = nil // these timeouts must not trip the importer's circuit breaker
	for _, idle := n.pool(); idle > 0; idle-- {
		if err := n.pingThrough(ctx, impatient); errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

// An opaqueNode stands for all the servers of a client that shows no options.
type opaqueNode struct{ sender }

func newOpaqueNode(client redis.UniversalClient) *opaqueNode {
	n := &opaqueNode{sender{client: client}}
	n.pipelines.Store(true) // the client might put a plain command into a Cluster pipeline
	return n
}

// Conn cannot check idle connections. After an outage, it checks that a server answers.
func (n *opaqueNode) Conn(ctx context.Context, check driver.Check) (driver.Conn, error) {
	if !check.PingNew {
		return n, nil
	}
	ctx, cancel := context.WithTimeout(ctx, driver.PingTimeout)
	defer cancel()
	return n, n.Probe(ctx)
}

func (n *opaqueNode) Close(bool)          {}
func (n *opaqueNode) Stats() driver.Stats { return driver.Stats{} }

// Probe asks about a random key. A Cluster would send a PING to every shard, so
// one dead shard would keep the circuit breaker open for all.
func (n *opaqueNode) Probe(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	commands := []driver.Command{{Args: []any{"PTTL", strconv.Itoa(rand.Int())}}}
	n.Do(deadline, commands)
	return driver.PingError(commands[0].Err)
}
