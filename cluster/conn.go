package cluster

import (
	"errors"

	"github.com/gomodule/redigo/redis"
)

// A serialConn gives Send and Receive to a connection that follows
// redirections, which has neither. Each command is its own round trip.
type serialConn struct {
	redis.Conn
	replies []any // not yet received; an error reply is a redis.Error
}

func (c *serialConn) Send(command string, args ...any) error {
	reply, err := c.Conn.Do(command, args...)
	var refusal redis.Error
	if errors.As(err, &refusal) {
		reply, err = refusal, nil
	}
	c.replies = append(c.replies, reply)
	return err
}

func (c *serialConn) Flush() error { return nil }

func (c *serialConn) Receive() (any, error) {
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

func (c *serialConn) Do(command string, args ...any) (any, error) {
	replies := c.replies
	if c.replies = nil; command == "" {
		return replies, nil
	}
	return c.Conn.Do(command, args...)
}
