package integration

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A network dials for a client, and breaks its connections on demand. Unlike a
// proxy, it reaches every node of a Cluster.
type network struct {
	refusing atomic.Bool // dials fail
	silent   atomic.Bool // a connection that is written to loses that, and all that follows
	losing   atomic.Bool // a script runs, and its connection breaks in place of the reply
	conns    sync.Map    // of *networkConn
}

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
	return c.Conn.Write(p)
}

func (c *networkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed.Load() {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func (c *networkConn) Close() error {
	c.network.conns.Delete(c)
	return c.Conn.Close()
}
