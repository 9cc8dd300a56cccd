package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
)

const (
	maxRedirects  = 8
	tryAgainPause = 20 * time.Millisecond
)

var errClosed = driver.Mark(errors.New("cluster: the pool or connection is closed"), driver.ErrClosed)

// A conn is what GetContext returns. It starts at the node of its first
// command's key, and stays there until it is redirected. Each command is its own
// round trip, also with Send.
type conn struct {
	router  *router
	node    string
	current redis.Conn // to node; nil before the first command
	replies []any      // not yet received; an error reply is a redis.Error
	closed  bool
}

func (c *conn) Do(command string, args ...any) (any, error) {
	replies := c.replies
	c.replies = nil
	if command == "" {
		return replies, nil
	}
	return c.do(command, args)
}

func (c *conn) do(command string, args []any) (reply any, err error) {
	if c.closed {
		return nil, errClosed
	}
	var key string
	if len(args) > 0 {
		key = fmt.Sprintf("%s", args[0])
	}
	target, asking := c.node, false
	if c.current == nil {
		target = c.router.Owner(key)
	}
	for range maxRedirects {
		reply, err = c.doAt(target, asking, command, args)
		switch redirect := redisc.ParseRedir(err); {
		case redirect != nil:
			target, asking = c.router.Redirect(c.node, driver.ReplyError(err.Error()))
			if !asking {
				target = c.router.slotOwner(redirect.NewSlot)
			}
			c.release()
		case redisc.IsTryAgain(err):
			time.Sleep(tryAgainPause)
		default:
			if err != nil && !driver.IsRejection(redigo.Translate(err)) {
				c.router.Suspect(target)
			}
			return reply, err
		}
	}
	return nil, err
}

// doAt runs a command on the present connection, or else on a new one to node.
func (c *conn) doAt(node string, asking bool, command string, args []any) (any, error) {
	if c.current == nil {
		current, err := redigo.Borrow(context.Background(), c.router.Node(node))
		if err != nil {
			return nil, err
		}
		c.node, c.current = node, current
	}
	if asking {
		if err := c.current.Send("ASKING"); err != nil {
			return nil, err
		}
	}
	return c.current.Do(command, args...)
}

func (c *conn) Send(command string, args ...any) error {
	reply, err := c.do(command, args)
	var refusal redis.Error
	if errors.As(err, &refusal) {
		reply, err = refusal, nil
	}
	c.replies = append(c.replies, reply)
	return err
}

func (c *conn) Flush() error { return nil }

func (c *conn) Receive() (any, error) {
	if len(c.replies) == 0 {
		return nil, errors.New("cluster: no reply is due")
	}
	reply := c.replies[0]
	c.replies = c.replies[1:]
	if refusal, ok := reply.(redis.Error); ok {
		return nil, refusal
	}
	return reply, nil
}

func (c *conn) Err() error {
	switch {
	case c.closed:
		return errClosed
	case c.current != nil:
		return c.current.Err()
	}
	return nil
}

func (c *conn) Close() error {
	c.closed = true
	c.release()
	return nil
}

func (c *conn) release() {
	if c.current != nil {
		_ = c.current.Close()
		c.current = nil
	}
}
