package integration

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// withEachPool runs a test through a proxy, with our pool and with one that has
// no timeouts and no health check. Neither may leave anything behind.
func withEachPool(t *testing.T, test func(*testing.T, *redistest.Server, *proxy, *redis.Pool)) {
	for _, name := range []string{"NewPool", "bare"} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(func() { goleak.VerifyNone(t) })
			server := redistest.Start(t)
			p := startProxy(t, server.Addr)
			pool := newPool(t, p.url)
			if name == "bare" {
				*pool = redis.Pool{MaxIdle: 8, Dial: func() (redis.Conn, error) { return redis.DialURL(p.url, redis.DialConnectTimeout(0)) }}
			}
			test(t, server, p, pool)
		})
	}
}

func fillIdle(t *testing.T, pool *redis.Pool) {
	for range 5 {
		conn := pool.Get()
		defer conn.Close()
		_, err := conn.Do("PING")
		require.NoError(t, err)
	}
}

func TestAFlushedScriptCostsNoError(t *testing.T) {
	withEachPool(t, func(t *testing.T, server *redistest.Server, _ *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly)
		allow(t, l, "alice")
		server.Do("SCRIPT", "FLUSH")
		assert.Equal(t, 8, allow(t, l, "alice").Remaining)
	})
}

func TestACallWhoseReplyIsLostIsChargedOnce(t *testing.T) {
	withEachPool(t, func(t *testing.T, _ *redistest.Server, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly)
		require.Zero(t, used(t, l, "alice"))
		p.loseReply.Store(true)
		res, err := l.Allow(ctx, "alice")
		require.ErrorIs(t, err, limiter.ErrUnavailable)
		assert.False(t, res.Allowed)
		assert.Equal(t, 1, used(t, l, "alice"))
	})
}

func TestASilentServerIsLeftAndFoundAgain(t *testing.T) {
	withEachPool(t, func(t *testing.T, _ *redistest.Server, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly, limiter.WithTimeout(500*time.Millisecond), limiter.WithFailOpen())
		fillIdle(t, pool)
		require.Zero(t, used(t, l, "alice"))
		p.silent.Store(true)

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

		p.silent.Store(false)
		t.Logf("%v a call while down; back after %v", each, eventually(t, "Redis is found", serving(l, "alice")))
		assert.Zero(t, used(t, l, "alice"))
	})
}

func TestAFullPoolAndAHungDialKeepTheTimeout(t *testing.T) {
	withEachPool(t, func(t *testing.T, _ *redistest.Server, _ *proxy, pool *redis.Pool) {
		pool.MaxActive, pool.Wait = 1, true
		held := pool.Get()
		release := make(chan struct{})
		defer close(release)
		hung := &redis.Pool{Dial: func() (redis.Conn, error) {
			<-release
			return nil, net.ErrClosed
		}}
		for _, stuck := range []*redis.Pool{pool, hung} {
			_, err := build(t, stuck, "sms", hourly, limiter.WithTimeout(50*time.Millisecond)).Allow(ctx, "alice")
			assert.ErrorIs(t, err, limiter.ErrUnavailable)
		}
		require.NoError(t, held.Close())
		assert.Zero(t, used(t, build(t, pool, "sms", hourly), "alice"), "a call that timed out in the queue is not sent")
	})
}

func TestARestartHealsByItself(t *testing.T) {
	withEachPool(t, func(t *testing.T, server *redistest.Server, _ *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly)
		allow(t, l, "alice")
		fillIdle(t, pool)
		server.Do("SAVE")
		server.Kill()
		for range 10 {
			_, err := l.Allow(ctx, "alice")
			require.ErrorIs(t, err, limiter.ErrUnavailable)
		}
		server.Restart()
		t.Logf("back after %v", eventually(t, "Redis is found", serving(l, "alice")))
		assert.Equal(t, 8, allow(t, l, "alice").Remaining)
	})
}

func TestALoadingServerIsAnOutageThatEnds(t *testing.T) {
	server := redistest.Start(t, "--key-load-delay", "2000", "--rdbcompression", "no")
	l := build(t, server.Pool(), "sms", hourly, limiter.WithFailOpen())
	allow(t, l, "alice")
	// A loading server answers after every 2 MB.
	server.Do("EVAL", "for i = 1, 1000 do redis.call('SET', i, string.rep('x', 32768)) end", 0)
	server.Do("SAVE")
	server.Restart()

	_, err := server.Try("GET", "1")
	require.ErrorContains(t, err, "LOADING")
	for range 3 {
		assert.True(t, allow(t, l, "alice").Degraded)
	}
	eventually(t, "Redis has loaded", func() bool { return says(server, "\nloading:0", "INFO", "persistence") })
	t.Logf("back after %v", eventually(t, "Redis is found", serving(l, "alice")))
	assert.Equal(t, 1, used(t, l, "alice"))
}

func TestADemotedMasterIsLeftForTheNewOne(t *testing.T) {
	withEachPool(t, func(t *testing.T, old *redistest.Server, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly)
		allow(t, l, "alice")
		fillIdle(t, pool)
		promoted := redistest.Start(t)
		host, port, _ := net.SplitHostPort(promoted.Addr)
		old.Do("REPLICAOF", host, port)
		p.target.Store(&promoted.Addr)

		assert.Equal(t, 9, allow(t, l, "bob").Remaining, "no caller sees the change")
		assert.EqualValues(t, 1, promoted.Do("DBSIZE"))
	})
}

func TestFullMemoryAndABrokenKeyTouchOnlyTheirOwnSubjects(t *testing.T) {
	withEachPool(t, func(t *testing.T, server *redistest.Server, _ *proxy, pool *redis.Pool) {
		l := build(t, pool, "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
		require.NoError(t, l.Charge(ctx, "spent", 10))
		server.Do("HSET", "rl:{sms:broken}:w3600000", "a", "b")
		server.Do("CONFIG", "SET", "maxmemory", "1")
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
		server.Do("CONFIG", "SET", "maxmemory", "0")
		assert.Equal(t, 9, allow(t, l, "fresh").Remaining)
	})
}

func TestCutConnectionsNeverChargeTwice(t *testing.T) {
	withEachPool(t, func(t *testing.T, server *redistest.Server, p *proxy, pool *redis.Pool) {
		ld := startLoad(t, build(t, pool, "api", roomy), users(20), patience)
		for range 5 {
			p.loseReply.Store(true)
			ld.progress(t)
			server.Do("CLIENT", "KILL", "TYPE", "normal")
			server.Do("SCRIPT", "FLUSH")
			ld.progress(t)
		}
		a := ld.audit(t)
		assert.Positive(t, a.Failed)
		assert.Zero(t, a.Forgotten)
	})
}
