package goredis

import (
	"context"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// A natConn goes silent for good once it has been idle for five seconds of a synctest bubble.
type natConn struct {
	net.Conn
	lastUsed, deadline time.Time
	dropped            bool
}

func (c *natConn) Write(p []byte) (int, error) {
	c.dropped = c.dropped || time.Since(c.lastUsed) > 5*time.Second
	c.lastUsed = time.Now()
	if c.dropped {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *natConn) Read(p []byte) (int, error) {
	if c.dropped {
		time.Sleep(time.Until(c.deadline))
		return 0, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	}
	return c.Conn.Read(p)
}

func (c *natConn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *natConn) SetWriteDeadline(time.Time) error { return nil }

func (c *natConn) SetReadDeadline(t time.Time) error {
	c.deadline = t
	return nil
}

func TestAFIFOPoolBehindANATCostsNoError(t *testing.T) {
	addr := miniredis.RunT(t).Addr()
	synctest.Test(t, func(t *testing.T) {
		client := redis.NewClient(&redis.Options{
			Addr: addr, PoolFIFO: true, PoolSize: 30, Protocol: 2,
			Dialer: func(context.Context, string, string) (net.Conn, error) {
				conn, err := net.Dial("tcp", addr)
				return &natConn{Conn: conn, lastUsed: time.Now()}, err
			},
		})
		defer time.Sleep(time.Minute) // lets the client's goroutines end
		defer func() { require.NoError(t, client.Close()) }()
		leaveIdle(t, client, 25)

		l, err := limiter.New(NewPool(client), "api", limiter.Policy{limiter.Window(1000, time.Hour)})
		require.NoError(t, err)
		for i := range 60 {
			res, err := l.Allow(t.Context(), "alice")
			require.NoError(t, err, i)
			require.Equal(t, 999-i, res.Remaining)
			time.Sleep(time.Second / 2)
		}
	})
}
