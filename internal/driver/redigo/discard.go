package redigo

import (
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

// discard breaks conn and closes it, because a redigo pool keeps any connection
// that is not broken. unread is the most replies that a panic has left on it.
//
// A wrapped connection may lack a method, or panic in it, so there are three ways.
// If all panic, conn is left open, so that nobody else gets those replies.
func discard(conn redis.Conn, unread int) {
	for _, breakConn := range []func(redis.Conn, int) error{timeOut, quitByDo, quitBySend} {
		err := driver.Catch(func() error { return breakConn(conn, unread) })
		if !errors.Is(err, errNoTimeouts) && !errors.Is(err, driver.ErrPanicked) {
			_ = conn.Close()
			return
		}
	}
}

// closeAfterPing closes a connection whose PING gave err.
func closeAfterPing(conn redis.Conn, err error) {
	if errors.Is(err, driver.ErrPanicked) {
		discard(conn, 1)
		return
	}
	_ = conn.Close()
}

// timeOut reads with a timeout that has passed at once.
func timeOut(conn redis.Conn, unread int) error {
	return readPast(unread, func() (any, error) { return redis.ReceiveWithTimeout(conn, time.Nanosecond) })
}

// quitByDo makes the server hang up, for a connection that offers no timeouts.
func quitByDo(conn redis.Conn, unread int) error {
	_, _ = conn.Do("QUIT")
	return readPast(unread, func() (any, error) { return conn.Do("PING") })
}

// quitBySend does the same, for a connection whose Do panics.
func quitBySend(conn redis.Conn, unread int) error {
	if err := errors.Join(conn.Send("QUIT"), conn.Flush()); err != nil {
		return err
	}
	return readPast(unread+1, conn.Receive)
}

// readPast skips the replies that are due, and returns the failure of the connection that follows them.
func readPast(replies int, read func() (any, error)) error {
	for range replies + 1 {
		if _, err := read(); err != nil && !errors.As(err, new(redis.Error)) {
			return err
		}
	}
	return nil
}
