package sentinel

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
)

// A watcher is one Sentinel.
type watcher struct {
	pool *redis.Pool
	// Guarded by the Pool's mutex.
	answer
	disproved answer // one that named a replica
	busy      bool
}

// An answer is where a Sentinel says that the master is, or why it did not say.
type answer struct {
	addr  string
	epoch uint64 // grows with each failover
	err   error
}

// ask asks the Sentinel for the master. If the Sentinel hangs up, it looks for the
// reason and tries again. TLS 1.3 rejects a certificate after the handshake, so our
// first write can fail on the reset before the reason is read.
func (w *watcher) ask(ctx context.Context, name string) answer {
	const tries = 8
	for try := 1; ; try++ {
		a := w.askOnce(ctx, name)
		if try == tries || !driver.HungUp(a.err) {
			return a
		}
		if err := w.listen(ctx); driver.IsRejection(redigo.Translate(err)) {
			return answer{err: err}
		}
	}
}

// listen reads briefly from a connection, without writing first, and returns the error.
func (w *watcher) listen(ctx context.Context) error {
	const patience = 5 * time.Millisecond // a Sentinel that was quicker than our write has spoken by then
	conn, err := redigo.Borrow(ctx, w.pool)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = redis.ReceiveWithTimeout(conn, patience)
	return err
}

func (w *watcher) askOnce(ctx context.Context, name string) answer {
	conn, err := redigo.Borrow(ctx, w.pool)
	if err != nil {
		return answer{err: err}
	}
	defer conn.Close()
	// The epoch comes first, so that the address is no older than it. During a
	// failover this reply still has the old address. A Sentinel that does not
	// allow the command counts as the oldest.
	state, _ := redis.StringMap(redis.DoContext(conn, ctx, "SENTINEL", "MASTER", name))
	if err := conn.Err(); err != nil {
		return answer{err: err}
	}
	epoch, _ := strconv.ParseUint(state["config-epoch"], 10, 64)

	addr, err := redis.Strings(redis.DoContext(conn, ctx, "SENTINEL", "get-master-addr-by-name", name))
	switch {
	case err != nil && !errors.Is(err, redis.ErrNil):
		return answer{err: err}
	case len(addr) != 2:
		// As a reply, so that a misspelt name is not taken for an outage.
		return answer{err: driver.Mark(redis.Error("ERR no such master"), driver.ErrUnknownMaster)}
	}
	return answer{addr: net.JoinHostPort(addr[0], addr[1]), epoch: epoch}
}
