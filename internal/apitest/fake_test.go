package apitest

import (
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
)

// A fake stands between a limiter and a server inside a synctest bubble, and
// plays the network's faults on the bubble's clock.
type fake struct {
	server limiter.Pool
	dials  atomic.Int64
	open   atomic.Int64
	ran    atomic.Int64 // script calls that reached the server

	mu    sync.Mutex
	state network
}

type network struct {
	refuses bool          // dials fail, and connections break
	hangsUp bool          // as a proxy with no server: dials succeed, and each command breaks its connection after the delay
	silent  bool          // commands get no answer
	delay   time.Duration // before each answer
	loses   bool          // scripts run, and their replies are lost
	replies string        // the error that every command gets
	epoch   int           // connections of an earlier one are dead
	// oldIsSilent makes those connections silent, as when a NAT has forgotten them.
	oldIsSilent bool
	// idleTimeout, if set, breaks a connection that has been idle for longer. Its next command fails after the delay.
	idleTimeout time.Duration
}

func (f *fake) set(state network) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = state
}

func (f *fake) network() network {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

// pool returns a pool with no timeouts and no health check.
func (f *fake) pool() *redis.Pool {
	return &redis.Pool{MaxIdle: 8, Dial: func() (redis.Conn, error) {
		f.dials.Add(1)
		state := f.network()
		if state.refuses {
			return nil, syscall.ECONNREFUSED
		}
		conn, err := f.server.GetContext(context.Background())
		if err != nil {
			return nil, err
		}
		f.open.Add(1)
		return &fakeConn{Conn: conn, fake: f, epoch: state.epoch, lastUsed: time.Now()}, nil
	}}
}

type fakeConn struct {
	redis.Conn
	fake     *fake
	epoch    int
	lastUsed time.Time
	err      error
}

func (c *fakeConn) Err() error { return c.err }

func (c *fakeConn) Close() error {
	c.fake.open.Add(-1)
	return c.Conn.Close()
}

func (c *fakeConn) ReceiveWithTimeout(time.Duration) (any, error) {
	c.err = os.ErrDeadlineExceeded
	return nil, c.err
}

func (c *fakeConn) DoWithTimeout(timeout time.Duration, command string, args ...any) (any, error) {
	state, script := c.fake.network(), strings.HasPrefix(command, "EVAL")
	idleTooLong := c.err == nil && state.idleTimeout > 0 && time.Since(c.lastUsed) > state.idleTimeout
	defer func() { c.lastUsed = time.Now() }()
	switch {
	case idleTooLong:
		time.Sleep(state.delay)
		c.err = io.EOF
		return nil, c.err
	case state.refuses || state.epoch != c.epoch && !state.oldIsSilent:
		c.err = io.EOF
		return nil, c.err
	case state.hangsUp:
		if c.err == nil {
			time.Sleep(state.delay)
		}
		c.err = io.EOF
		return nil, c.err
	case state.silent || state.epoch != c.epoch || state.delay > timeout:
		time.Sleep(timeout)
		c.err = os.ErrDeadlineExceeded
		return nil, c.err
	case state.replies != "":
		return nil, redis.Error(state.replies)
	}
	time.Sleep(state.delay)
	reply, err := c.Do(command, args...)
	if script && err == nil {
		c.fake.ran.Add(1)
		if state.loses {
			c.err = io.EOF
			return nil, c.err
		}
	}
	return reply, err
}
