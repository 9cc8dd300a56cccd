package integration

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// A scene is a server behind a proxy, and a client that has yet to connect.
type scene struct {
	client
	server *redistest.Server
	proxy  *proxy
}

func (s scene) open(t *testing.T) app { return s.single(t, settings{}, s.proxy.addr) }

// withEachPool runs a test on every kind of pool, beside other tests. The proxy
// checks that no connection is left, and TestMain that no goroutine is.
func withEachPool(t *testing.T, test func(*testing.T, scene), serverArgs ...string) {
	t.Parallel()
	for _, c := range slices.Concat(clients, variants) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			test(t, newScene(t, c, serverArgs...))
		})
	}
}

// withEachPoolAlone is withEachPool for a test that tells a slow answer from
// silence, and so must not wait for a processor.
func withEachPoolAlone(t *testing.T, test func(*testing.T, scene)) {
	for _, c := range slices.Concat(clients, variants) {
		t.Run(c.name, func(t *testing.T) { test(t, newScene(t, c)) })
	}
}

func newScene(t *testing.T, c client, serverArgs ...string) scene {
	server := redistest.Start(t, serverArgs...)
	return scene{c, server, startProxy(t, server.Addr)}
}

// withIdle leaves idle connections in the app's pool, and returns the pool.
func (a app) withIdle(t *testing.T) limiter.Pool {
	for range 5 {
		conn, err := a.hold()
		require.NoError(t, err)
		defer func() { assert.NoError(t, conn.Close()) }()
	}
	return a.pool
}

func TestAFlushedScriptCostsNoError(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).pool, "sms", hourly)
		allow(t, l, "alice")
		s.server.Do("SCRIPT", "FLUSH")
		assert.Equal(t, 8, allow(t, l, "alice").Remaining)
	})
}

func TestACallWhoseReplyIsLostIsChargedOnce(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).pool, "sms", hourly)
		require.Zero(t, used(t, l, "alice"))
		s.proxy.loseReply.Store(true)
		res, err := l.Allow(ctx, "alice")
		require.ErrorIs(t, err, limiter.ErrUnavailable)
		assert.False(t, res.Allowed)
		assert.Equal(t, 1, used(t, l, "alice"))
	})
}

func TestASilentServerIsLeftAndFoundAgain(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).withIdle(t), "sms", hourly, limiter.WithTimeout(500*time.Millisecond), limiter.WithFailOpen())
		require.Zero(t, used(t, l, "alice"))
		s.proxy.silent.Store(true)

		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		res, err := l.Allow(brief, "alice")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, res.Allowed, "the caller's own deadline is no outage")
		assert.True(t, allow(t, l, "alice").Degraded)
		began := time.Now()
		for range 1000 {
			require.True(t, allow(t, l, "alice").Degraded)
		}
		each := time.Since(began) / 1000

		s.proxy.silent.Store(false)
		t.Logf("%v a call while down; back after %v", each, eventually(t, "Redis is found", serving(l, "alice")))
		assert.Zero(t, used(t, l, "alice"))
	})
}

func TestAFullPoolKeepsTheTimeoutAndIsNoOutage(t *testing.T) {
	withEachPoolAlone(t, func(t *testing.T, s scene) {
		a := s.single(t, settings{poolSize: 1}, s.proxy.addr)
		held, err := a.hold()
		require.NoError(t, err)
		l := build(t, a.pool, "sms", hourly, limiter.WithTimeout(300*time.Millisecond), limiter.WithFailOpen())
		for range 2 {
			res, err := l.Allow(ctx, "alice")
			assert.ErrorIs(t, err, limiter.ErrUnavailable)
			assert.False(t, res.Allowed)
		}
		require.NoError(t, held.Close())
		assert.Zero(t, used(t, build(t, a.pool, "sms", hourly), "alice"), "a call that timed out in the queue is not sent")
	})
}

func TestSilenceBehindAFullPoolIsAnOutage(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		a := s.single(t, settings{poolSize: 1}, s.proxy.addr)
		held, err := a.hold()
		require.NoError(t, err)
		defer func() { assert.NoError(t, held.Close()) }()
		s.proxy.silent.Store(true)
		l := build(t, a.pool, "sms", hourly, limiter.WithTimeout(200*time.Millisecond), limiter.WithFailOpen())
		took := eventually(t, "a call fails open", func() bool {
			res, _ := l.Allow(ctx, "alice")
			return res.Degraded
		})
		t.Logf("open after %v", took)
	})
}

func TestAHungDialKeepsTheTimeout(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		release := make(chan struct{})
		defer close(release)
		hung := settings{dial: func(context.Context, string, string) (net.Conn, error) {
			<-release
			return nil, net.ErrClosed
		}}
		_, err := build(t, s.single(t, hung, s.proxy.addr).pool, "sms", hourly, limiter.WithTimeout(50*time.Millisecond)).Allow(ctx, "alice")
		assert.ErrorIs(t, err, limiter.ErrUnavailable)
	})
}

func TestAClosedClientIsAnOutage(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		a := s.open(t)
		l := build(t, a.pool, "sms", hourly, limiter.WithFailOpen())
		assert.False(t, allow(t, l, "alice").Degraded)
		require.NoError(t, a.Close())
		assert.True(t, allow(t, l, "alice").Degraded)
	})
}

func TestARestartHealsByItself(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).withIdle(t), "sms", hourly)
		allow(t, l, "alice")
		s.server.Do("SAVE")
		s.server.Kill()
		for range 10 {
			_, err := l.Allow(ctx, "alice")
			require.ErrorIs(t, err, limiter.ErrUnavailable)
		}
		s.server.Restart()
		t.Logf("back after %v", eventually(t, "Redis is found", serving(l, "alice")))
		assert.Equal(t, 8, allow(t, l, "alice").Remaining)
	})
}

func TestALoadingServerIsAnOutageThatEnds(t *testing.T) {
	server := redistest.Start(t, "--key-load-delay", "2000", "--rdbcompression", "no")
	var limiters []*limiter.Limiter
	for _, c := range clients {
		limiters = append(limiters, build(t, c.single(t, settings{}, server.Addr).pool, c.name, hourly, limiter.WithFailOpen()))
		allow(t, limiters[len(limiters)-1], "alice")
	}
	// A loading server answers after every 2 MB.
	server.Do("EVAL", "for i = 1, 1000 do redis.call('SET', i, string.rep('x', 32768)) end", 0)
	server.Do("SAVE")
	server.Restart()

	_, err := server.Try("GET", "1")
	require.ErrorContains(t, err, "LOADING")
	atOnce(len(limiters), func(i int) {
		for range 3 {
			res, err := limiters[i].Allow(ctx, "alice")
			assert.NoError(t, err, clients[i].name)
			assert.True(t, res.Degraded, clients[i].name)
		}
	})
	eventually(t, "Redis has loaded", func() bool { return says(server, "\nloading:0", "INFO", "persistence") })
	for i, l := range limiters {
		t.Logf("%s: back after %v", clients[i].name, eventually(t, "Redis is found", serving(l, "alice")))
		assert.Equal(t, 1, used(t, l, "alice"))
	}
}

func TestADemotedMasterIsLeftForTheNewOne(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).withIdle(t), "sms", hourly)
		allow(t, l, "alice")
		promoted := redistest.Start(t)
		host, port, _ := net.SplitHostPort(promoted.Addr)
		s.server.Do("REPLICAOF", host, port)
		s.proxy.target.Store(&promoted.Addr)

		assert.Equal(t, 9, allow(t, l, "bob").Remaining, "no caller sees the change")
		assert.EqualValues(t, 1, promoted.Do("DBSIZE"))
	})
}

func TestFullMemoryAndABrokenKeyTouchOnlyTheirOwnSubjects(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).pool, "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
		require.NoError(t, l.Charge(ctx, "spent", 10))
		s.server.Do("HSET", "rl:{sms:broken}:w3600000", "a", "b")
		s.server.Do("CONFIG", "SET", "maxmemory", "1")
		atOnce(90, func(i int) {
			subject := []string{"spent", "fresh", "broken"}[i%3]
			res, err := l.Allow(ctx, subject)
			assert.False(t, res.Allowed, subject)
			switch subject {
			case "spent":
				assert.NoError(t, err)
			case "fresh":
				assert.ErrorIs(t, err, limiter.ErrUnavailable)
			default:
				assert.ErrorContains(t, err, "WRONGTYPE")
			}
		})
		s.server.Do("CONFIG", "SET", "maxmemory", "0")
		assert.Equal(t, 9, allow(t, l, "fresh").Remaining)
	})
}

func TestCutConnectionsNeverChargeTwice(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		ld := startLoad(t, build(t, s.open(t).pool, "api", roomy), users(20), patience)
		for range 5 {
			s.proxy.loseReply.Store(true)
			ld.progress(t)
			s.server.Do("CLIENT", "KILL", "TYPE", "normal")
			s.server.Do("SCRIPT", "FLUSH")
			ld.progress(t)
		}
		a := ld.audit(t)
		assert.Positive(t, a.Failed)
		assert.Zero(t, a.Forgotten)
	})
}

func TestTheClientsShareCountersAndCodes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var limiters []*limiter.Limiter
	var codes []*limiter.Codes
	for _, c := range clients {
		pool := c.single(t, settings{}, server.Addr).pool
		limiters = append(limiters, build(t, pool, "sms", hourly, limiter.WithTimeout(patience)))
		codes = append(codes, buildCodes(t, pool, "login"))
	}
	var admitted atomic.Int64
	atOnce(100, func(i int) {
		if res, err := limiters[i%2].Allow(ctx, "alice"); assert.NoError(t, err) && res.Allowed {
			admitted.Add(1)
		}
	})
	assert.EqualValues(t, 10, admitted.Load())
	for i, c := range clients {
		code, err := codes[i].Issue(ctx, limiter.Target{To: c.name})
		require.NoError(t, err)
		assert.NoError(t, codes[1-i].Verify(ctx, limiter.Target{To: c.name}, code.Digits()))
	}
}

func TestAProxyWithNoServerOpensTheBreaker(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).pool, "sms", hourly)
		res := admitN(t, l, "alice", 8)
		dead := redistest.Start(t)
		dead.Kill()
		s.proxy.target.Store(&dead.Addr)
		s.server.Do("CLIENT", "KILL", "TYPE", "normal")
		_, err := l.Allow(ctx, "alice")
		require.ErrorIs(t, err, limiter.ErrUnavailable)
		eventually(t, "the breaker is open", func() bool {
			return strings.Contains(fmt.Sprint(res.Settle(ctx, l.For("alice").Cost(3))), "circuit breaker")
		})

		s.proxy.target.Store(&s.server.Addr)
		eventually(t, "the settlement holds", func() bool { return res.Settle(ctx, l.For("alice").Cost(3)) == nil })
		assert.Equal(t, 3, used(t, l, "alice"))
	})
}

func TestRefusedWritesOpenOnlyTheCallsThatWrite(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		l := build(t, s.open(t).pool, "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
		admitN(t, l, "spent", 10)
		s.server.FailSnapshots()
		s.server.Do("CLIENT", "KILL", "TYPE", "normal")
		eventually(t, "a new connection is used", serving(l, "spent"))
		for range 5 {
			assert.True(t, allow(t, l, "alice").Degraded)
			assert.False(t, allow(t, l, "spent").Allowed)
		}
	})
}
