package transport

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Handing a call to a lane and back wakes other threads, which on a nearby Redis
// costs as much as the round trip. So a caller who finds the line idle carries
// its own call, but only where nothing can keep it from leaving: on a pool that
// runs no code of the importer's, with no dial and no PING, and on a connection
// that is closed under it when its context ends.

// A loan is the context of such a caller's GetContext.
type loan struct {
	context.Context
	wire redis.Conn // unlike the pool's wrapper, safe to close while in use
}

var errNotReady = errors.New("no connection is ready")

// lendIdle is the health check of a pool that was made with no dial options.
func lendIdle(ctx context.Context, conn redis.Conn, lastUsed time.Time) error {
	l, ok := ctx.(*loan)
	if !ok {
		return checkIdle(ctx, conn, lastUsed)
	}
	if time.Since(lastUsed) >= quiet {
		return errNotReady
	}
	l.wire = conn
	return nil
}

// lends reports whether pool is such a pool, with its functions unchanged and
// nobody using it.
func lends(pool Pool) bool {
	p, ok := pool.(*redis.Pool)
	return ok && p.TestOnBorrow == nil && sameCode(p.TestOnBorrowContext, lendIdle) &&
		sameCode(p.DialContext, (*dialer)(nil).dial) && inUse(p) == 0
}

func sameCode[F any](a, b F) bool {
	return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer()
}

// A leashed connection is cut when the loan ends, unless it is closed first.
type leashed struct {
	redis.ConnWithTimeout
	wire    redis.Conn
	release func() bool
}

func (c leashed) Close() error {
	if !c.release() {
		_ = c.wire.Close() // now, so that the pool cannot lend it again first
	}
	return c.ConnWithTimeout.Close()
}

// carryAlone sends c on the caller's goroutine, if it may, and reports whether
// it did. It needs l.mu, which it lets go meanwhile.
func (l *line[J]) carryAlone(now time.Time, c *call[J]) bool {
	if len(l.lanes) > 0 || l.doubt || now.Sub(l.heard) >= quiet || now.Sub(l.cut) < quiet {
		return false
	}
	pool := l.pool()
	if !lends(pool) {
		return false
	}
	own := l.open(now)
	l.arm(c.deadline)  // a timer that is not the first to fire wakes no thread
	own.crowded = true // until it has the connection, Redis is not to blame
	defer func() { l.retire(own, time.Now()) }()
	l.mu.Unlock()
	ctx, cancel := context.WithDeadline(c.ctx, c.deadline)
	defer cancel()
	borrower := &loan{Context: ctx}
	conn, err := Borrow(borrower, pool)
	l.mu.Lock()
	if err != nil {
		return false
	}

	b := l.client.newBatch()
	b.calls = append(b.calls, c)
	own.crowded, own.calls = false, b.calls
	l.mu.Unlock()
	wire := borrower.wire
	cut := context.AfterFunc(ctx, func() { _ = wire.Close() })
	l.exchange(borrower, own, pool, leashed{conn.(redis.ConnWithTimeout), wire, cut}, b, c.deadline)
	l.mu.Lock()
	if ctx.Err() != nil {
		l.cut = now
	}
	return true
}
