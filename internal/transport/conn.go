package transport

import (
	"context"
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"
)

// errNoTimeouts is what redigo returns, having sent nothing, for a wrapped
// connection that offers only Do. It does not export the value.
var _, errNoTimeouts = redis.DoWithTimeout(nil, 0, "")

// do runs a command, until the deadline if the connection can keep one.
// DoContext would cost a goroutine and four allocations.
func do(conn redis.Conn, deadline time.Time, command string, args ...any) (any, error) {
	reply, err := redis.DoWithTimeout(conn, max(time.Until(deadline), 1), command, args...)
	if errors.Is(err, errNoTimeouts) {
		return conn.Do(command, args...)
	}
	return reply, err
}

const (
	// quiet is how long a connection is trusted without a PING.
	quiet = time.Second
	// pingLimit bounds a PING whose context has no deadline.
	pingLimit = 2 * time.Second
)

// checkIdle is a pool's health check.
func checkIdle(ctx context.Context, conn redis.Conn, lastUsed time.Time) error {
	if time.Since(lastUsed) < quiet {
		return nil
	}
	return ping(ctx, conn)
}

// ping reports whether a serving Redis is behind conn. A user who may not
// PING has still had an answer.
func ping(ctx context.Context, conn redis.Conn) error {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(pingLimit)
	}
	_, err := do(conn, deadline, "PING")
	if isReply(err) && classify(err) == other {
		return nil
	}
	return err
}

// spoil breaks conn, so that closing it does not return it to its pool.
func spoil(conn redis.Conn) {
	if _, err := redis.ReceiveWithTimeout(conn, 1); errors.Is(err, errNoTimeouts) {
		_, _ = conn.Do("QUIT")
		_, _ = conn.Do("PING")
	}
}
