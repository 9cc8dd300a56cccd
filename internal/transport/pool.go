package transport

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// A Pool hands out connections.
type Pool interface {
	GetContext(ctx context.Context) (redis.Conn, error)
}

// A Router knows the layout of a Cluster. None of its methods blocks.
type Router interface {
	// Owner returns the node that serves key.
	Owner(key string) string
	// Node returns the pool of a node.
	Node(node string) Pool
	// Redirect reads a node's MOVED or ASK error. The job goes to target if
	// once is set, and otherwise to the owner, which the router has now learnt.
	Redirect(node string, err error) (target string, once bool)
	// Suspect says that node is failing, so the layout may have changed.
	Suspect(node string)
}

// A Sharding is embedded in a pool to say that the pool's keys are spread over
// servers. It adds no exported method to that pool.
type Sharding struct{ router Router }

// Routed returns the Sharding of a Cluster.
func Routed(r Router) Sharding { return Sharding{r} }

func (s Sharding) sharding() Sharding { return s }

type shardedPool interface{ sharding() Sharding }

type proxy struct {
	Pool
	Sharding
}

// Proxy marks pool as leading to a sharding proxy.
func Proxy(pool Pool) Pool {
	if _, ok := pool.(shardedPool); ok {
		return pool
	}
	return proxy{Pool: pool}
}

// full reports whether pool is known to have no connection to give.
func full(pool Pool) bool {
	p, ok := pool.(*redis.Pool)
	return ok && p.MaxActive > 0 && inUse(p) >= p.MaxActive
}

func inUse(p *redis.Pool) int {
	stats := p.Stats()
	return stats.ActiveCount - stats.IdleCount
}

// checksHealth reports whether pool tests its idle connections itself.
func checksHealth(pool Pool) bool {
	p, ok := pool.(*redis.Pool)
	return ok && p.TestOnBorrowContext != nil
}

var errClosed = errors.New("the pool is closed")

// Borrow is GetContext for a pool that may be closed meanwhile. When ctx has
// ended, one of redigo's that has Wait set gives its place back with no lock
// held, which races with Close and may panic. Looking first makes that rare,
// but cannot rule it out.
func Borrow(ctx context.Context, pool Pool) (conn redis.Conn, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// A read that timed out returns just before the context's own timer fires.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return nil, context.DeadlineExceeded
	}
	defer func() {
		cause := recover()
		if e, ok := cause.(runtime.Error); ok && strings.HasSuffix(e.Error(), "closed channel") {
			err = errClosed
		} else if cause != nil {
			panic(cause)
		}
	}()
	return pool.GetContext(ctx)
}

// connect takes a connection from pool. With check it must answer a PING: a
// dead idle connection fails just as a lost reply does, and only a PING is
// safe to send again.
func connect(ctx context.Context, pool Pool, check bool) (redis.Conn, error) {
	spare := 8 // a guess at how many idle connections may be dead
	if p, ok := pool.(*redis.Pool); ok && check {
		spare = p.IdleCount()
	}
	for ; ; spare-- {
		conn, err := Borrow(ctx, pool)
		if err != nil {
			return nil, err
		}
		if err = conn.Err(); err == nil && check {
			err = ping(ctx, conn)
		}
		if err == nil {
			return conn, nil
		}
		_ = conn.Close()
		if spare == 0 || isReply(err) || ctx.Err() != nil {
			return nil, err
		}
	}
}

// dropIdle closes the pool's idle connections, which lead where one that has
// just failed did.
func dropIdle(ctx context.Context, pool Pool) {
	p, ok := pool.(*redis.Pool)
	if !ok {
		return
	}
	for n := p.IdleCount(); n > 0 && p.IdleCount() > 0; n-- {
		conn, err := Borrow(ctx, p)
		if err != nil {
			return
		}
		spoil(conn)
		_ = conn.Close()
	}
}
