package redigo

import (
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

// A conn is the [driver.Conn] of a node.
type conn struct {
	redis     redis.Conn
	pool      Pool
	borrowing borrowing
	unread    int // the most replies that are still due; after Do, above 0 only if it panicked
}

func (c *conn) Do(deadline time.Time, commands []driver.Command) {
	c.unread = 2 * len(commands) // each may have an ASKING
	c.roundTrip(deadline, commands)
	c.unread = 0
}

func (c *conn) roundTrip(deadline time.Time, commands []driver.Command) {
	if first := &commands[0]; len(commands) == 1 && !first.Asking {
		first.Reply, first.Err = do(c.redis, time.Until(deadline), first.Args[0].(string), first.Args[1:]...)
		return
	}
	replies, err := c.pipeline(deadline, commands)
	if err != nil {
		for i := range commands {
			commands[i].Err = err
		}
		return
	}
	for i := range commands {
		command := &commands[i]
		if command.Asking {
			replies = replies[1:]
		}
		command.Reply = replies[0]
		replies = replies[1:]
		if reply, ok := command.Reply.(redis.Error); ok {
			command.Err = driver.ReplyError(reply)
		}
	}
}

var errPipeline = errors.New("the connection lost replies of a pipeline")

// pipeline returns a reply for each command and each ASKING.
func (c *conn) pipeline(deadline time.Time, commands []driver.Command) ([]any, error) {
	sent := len(commands)
	for _, command := range commands {
		if command.Asking {
			sent++
			if err := c.redis.Send("ASKING"); err != nil {
				return nil, err
			}
		}
		if err := c.redis.Send(command.Args[0].(string), command.Args[1:]...); err != nil {
			return nil, err
		}
	}
	replies, err := redis.Values(do(c.redis, time.Until(deadline), ""))
	if err == nil && len(replies) != sent {
		err = errPipeline
	}
	return replies, err
}

func (c *conn) Close(discarding bool) {
	switch {
	case discarding:
		discard(c.redis, c.unread)
		dropIdle(c.pool)
	case c.unread > 0:
		discard(c.redis, c.unread)
	default:
		_ = c.redis.Close()
	}
}

// errNoTimeouts is what redigo returns, having sent nothing, for a wrapped
// connection that offers only Do. It does not export the value.
var _, errNoTimeouts = redis.DoWithTimeout(nil, 0, "")

// do runs a command, within the timeout if the connection can keep one.
// DoContext would cost a goroutine and four allocations.
func do(conn redis.Conn, timeout time.Duration, command string, args ...any) (any, error) {
	reply, err := redis.DoWithTimeout(conn, max(timeout, 1), command, args...)
	if errors.Is(err, errNoTimeouts) {
		reply, err = conn.Do(command, args...)
	}
	return reply, Translate(err)
}
