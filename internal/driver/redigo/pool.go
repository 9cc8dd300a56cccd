package redigo

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

var errStale = errors.New("another idle connection did not answer")

// Borrow is GetContext for a pool that may be closed meanwhile, or whose Dial
// may panic.
func Borrow(ctx context.Context, pool Pool) (conn redis.Conn, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// A read that timed out returns just before the context's own timer fires.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return nil, context.DeadlineExceeded
	}
	defer recoverTo(&err)
	return pool.GetContext(ctx)
}

// recoverTo is [driver.Recover], except that redigo's own panic means a closed pool.
func recoverTo(err *error) {
	switch cause := recover(); {
	case cause == nil:
	case racedWithClose(cause):
		*err = driver.ErrClosed
	default:
		*err = driver.Panicked(cause)
	}
}

// racedWithClose reports whether the panic in progress is redigo's own. When the
// context has ended, a pool with Wait gives its place back with no lock held, on a
// channel that Close may have closed. A nil pool panics in the same function.
func racedWithClose(cause any) bool {
	if err, ok := cause.(runtime.Error); !ok || err.Error() != "send on closed channel" {
		return false
	}
	var stack [8]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(3, stack[:])])
	frame, more := frames.Next()
	for more && strings.HasPrefix(frame.Function, "runtime.") {
		frame, more = frames.Next()
	}
	return strings.HasSuffix(frame.Function, "redis.(*Pool).waitVacantConn")
}

// dropTimeout bounds dropIdle, which may find the pool empty and dial.
const dropTimeout = time.Second

// A borrowing is the context of the driver's GetContext. CheckIdle runs inside
// that call, and shares its state.
type borrowing struct {
	context.Context
	pingTimeout      time.Duration
	pinged, timedOut atomic.Bool
}

type borrowingKey struct{}

func (b *borrowing) Value(key any) any {
	if key == (borrowingKey{}) {
		return b
	}
	return b.Context.Value(key)
}

// CheckIdle is a TestOnBorrowContext. It sends PING on a connection that has
// been idle for a second.
func CheckIdle(ctx context.Context, conn redis.Conn, lastUsed time.Time) error {
	if time.Since(lastUsed) < driver.TrustIdle {
		return nil
	}
	b, ok := ctx.Value(borrowingKey{}).(*borrowing)
	if !ok {
		return ping(conn, timeLeft(ctx))
	}
	if b.timedOut.Load() {
		return errStale
	}
	err := ping(conn, b.pingTimeout)
	b.pinged.Store(true)
	b.timedOut.Store(driver.FaultOf(err) == driver.TimedOut)
	return err
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return driver.PingTimeout
}

// dropIdle closes the idle connections of a pool, if it shows them.
func dropIdle(pool Pool) {
	p := redisPool(pool)
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	b := &borrowing{Context: ctx}
	b.timedOut.Store(true) // so that CheckIdle sends no PING
	for n := p.IdleCount(); n > 0 && p.IdleCount() > 0; n-- {
		conn, err := Borrow(b, p)
		if err != nil {
			return
		}
		discard(conn, 0)
	}
}
