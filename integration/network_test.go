package integration

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A network dials for a client, and breaks its connections on demand. Unlike a
// proxy, it reaches every node of a Cluster.
type network struct {
	refusing atomic.Bool // dials fail
	silent   atomic.Bool // a connection that is written to loses that, and all that follows
	losing   atomic.Bool // a script runs, and its connection breaks in place of the reply
	conns    sync.Map    // of *networkConn
	// unanswered, if set, gets what was written before a reply that was lost, or took over slowReply.
	unanswered func(written []byte)
}

const slowReply = 300 * time.Millisecond

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	if n.refusing.Load() {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: syscall.ECONNREFUSED}
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err != nil {
		return nil, err
	}
	c := &networkConn{Conn: conn, network: n}
	n.conns.Store(c, nil)
	return c, nil
}

// breakAll breaks every connection.
func (n *network) breakAll() {
	for c := range n.conns.Range {
		_ = c.(*networkConn).Close()
	}
}

type networkConn struct {
	net.Conn
	network      *network
	dead, doomed atomic.Bool

	mu      sync.Mutex
	written []byte // of the latest round trip
	began   time.Time
	reading bool
}

func (c *networkConn) noteWrite(p []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading || c.written == nil {
		c.written, c.began = nil, time.Now()
		c.reading = false
	}
	c.written = append(c.written, p...)
}

func (c *networkConn) noteRead(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = true
	missed := err != nil || time.Since(c.began) > slowReply
	if missed && c.network.unanswered != nil {
		c.network.unanswered(c.written)
	}
}

func (c *networkConn) Write(p []byte) (int, error) {
	if c.network.silent.Load() {
		c.dead.Store(true)
	}
	if c.dead.Load() {
		return len(p), nil
	}
	if c.network.losing.Load() && bytes.Contains(p, []byte("EVAL")) {
		c.doomed.Store(true)
	}
	c.noteWrite(p)
	n, err := c.Conn.Write(p)
	if err != nil { // an earlier write of this round trip may have run
		c.noteRead(err)
	}
	return n, err
}

func (c *networkConn) Read(p []byte) (n int, err error) {
	defer func() { c.noteRead(err) }()
	n, err = c.Conn.Read(p)
	if c.doomed.Load() {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func (c *networkConn) Close() error {
	c.network.conns.Delete(c)
	c.mu.Lock()
	awaited := !c.reading
	c.mu.Unlock()
	if awaited {
		c.noteRead(net.ErrClosed)
	}
	return c.Conn.Close()
}
