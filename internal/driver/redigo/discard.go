package redigo

import (
	"errors"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

// discard breaks conn and closes it, because a redigo pool keeps any connection
// that is not broken. After a panic, up to so many replies may be unread.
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

func timeOut(conn redis.Conn, unread int) error {
	return readPast(unread, func() (any, error) { return redis.ReceiveWithTimeout(conn, 1) })
}

func quitByDo(conn redis.Conn, unread int) error {
	_, _ = conn.Do("QUIT")
	return readPast(unread, func() (any, error) { return conn.Do("PING") })
}

func quitBySend(conn redis.Conn, unread int) error {
	if err := errors.Join(conn.Send("QUIT"), conn.Flush()); err != nil {
		return err
	}
	return readPast(unread+1, conn.Receive)
}

// readPast reads up to so many replies and one more, and returns the failure of the connection.
func readPast(replies int, read func() (any, error)) error {
	for range replies + 1 {
		if _, err := read(); err != nil && !errors.As(err, new(redis.Error)) {
			return err
		}
	}
	return nil
}
