package apitest

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/internal/redistest"
)

func TestAPanicInTheImportersDialIsAnErrorAndNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := &redis.Pool{MaxActive: 3, Wait: true, Dial: func() (redis.Conn, error) { panic("no token") }}
		l := build(t, pool, "test", plenty, WithTimeout(second), WithFailOpen())
		for i := range 10 { // redigo loses a place each time, so the pool soon looks full
			res, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, ErrUnavailable)
			assert.False(t, res.Allowed)
			if i == 0 {
				assert.ErrorContains(t, err, "no token")
			}
		}
		time.Sleep(minute)
	})
}

// A hookedConn calls a function before each Do, with the command or "question". It offers no timeouts.
type hookedConn struct {
	redis.Conn
	before func(command string)
}

func (c hookedConn) Do(command string, args ...any) (any, error) {
	if command == "EVALSHA" && isQuestion(args) {
		c.before("question")
	} else {
		c.before(command)
	}
	return c.Conn.Do(command, args...)
}

// hooked returns a pool that wraps each connection that it borrows from another.
func hooked(pool *redis.Pool, before func(command string)) Pool {
	return poolFunc(func(ctx context.Context) (redis.Conn, error) {
		conn, err := pool.GetContext(ctx)
		return hookedConn{conn, before}, err
	})
}

func TestAPanicInAConnectionIsAnErrorAndDiscardsIt(t *testing.T) {
	server := redistest.Start(t)
	for name, prefix := range map[string]string{"script": "EVAL", "question": "question", "ping": "PING", "any": ""} {
		t.Run(name, func(t *testing.T) {
			var mended atomic.Bool
			pool := server.Pool()
			l := build(t, hooked(pool, func(command string) {
				if !mended.Load() && strings.HasPrefix(command, prefix) {
					panic("no span")
				}
			}), name, plenty, WithFailOpen(), WithTimeout(minute))
			res, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, ErrUnavailable)
			assert.ErrorContains(t, err, "no span")
			assert.False(t, res.Allowed)
			assert.Zero(t, pool.ActiveCount(), "the connection is neither in use nor idle")

			mended.Store(true)
			assert.Zero(t, used(t, l))
		})
	}
}

// A trippingConn panics once in place of reading a script's reply.
type trippingConn struct {
	net.Conn
	armed *atomic.Bool
	due   bool
}

func (c *trippingConn) Write(p []byte) (int, error) {
	c.due = strings.Contains(string(p), "EVAL") && c.armed.Swap(false)
	return c.Conn.Write(p)
}

func (c *trippingConn) Read(p []byte) (int, error) {
	if c.due {
		c.due = false
		panic("no span")
	}
	return c.Conn.Read(p)
}

func TestAfterAPanicNobodyGetsTheUnreadReply(t *testing.T) {
	server := redistest.Start(t)
	for name, wrap := range map[string]func(*redis.Pool) Pool{
		"timeouts":    func(pool *redis.Pool) Pool { return pool },
		"no-timeouts": func(pool *redis.Pool) Pool { return hooked(pool, func(string) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			var armed atomic.Bool
			pool, err := NewPool(server.URL(), redis.DialNetDial(func(network, addr string) (net.Conn, error) {
				conn, err := net.Dial(network, addr)
				return &trippingConn{Conn: conn, armed: &armed}, err
			}))
			require.NoError(t, err)
			defer pool.Close()
			l := build(t, wrap(pool), name, Policy{Window(5, hour)}, WithFailOpen(), WithTimeout(minute))
			admit(t, l.For("spent").Cost(5))
			res := admit(t, l.For("alice").Cost(2))

			armed.Store(true)
			_, err = l.Allow(ctx, "alice")
			require.ErrorContains(t, err, "no span")
			refused := allow(t, l, "spent")
			assert.False(t, refused.Allowed || refused.Degraded)
			require.Eventually(t, func() bool { return left(t, l, "alice")[0] == 2 }, minute, ms, "it ran once")
			require.NoError(t, res.Refund(ctx))
		})
	}
}

// A closePanicker panics after it has closed its connection.
type closePanicker struct{ redis.Conn }

func (c closePanicker) Close() error {
	_ = c.Conn.Close()
	panic("no span")
}

func TestAPanicAfterTheReplyDoesNotLoseIt(t *testing.T) {
	pool := startEmbedded(t, noon).Pool()
	l := build(t, poolFunc(func(context.Context) (redis.Conn, error) { return closePanicker{pool.Get()}, nil }), "test", plenty)
	admit(t, l.For("alice"))
	assert.Equal(t, 1, used(t, l))
}

func TestDoctorNamesAPanic(t *testing.T) {
	pool := hooked(startEmbedded(t, noon).Pool(), func(string) { panic("no span") })
	assert.ErrorContains(t, doctor.Check(ctx, pool), "your own code panicked")
}
