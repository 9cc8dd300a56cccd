package sentinel_test

import (
	"crypto/tls"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/sentinel"
)

// Failovers need real servers: see the integration module.

// A fake is a Sentinel that knows a master called "main".
type fake struct {
	*miniredis.Miniredis
	view  atomic.Pointer[[2]string] // the master's address, and the epoch
	asked atomic.Int64
}

func startFake(t *testing.T, master *miniredis.Miniredis) *fake {
	f := &fake{Miniredis: miniredis.RunT(t)}
	f.view.Store(&[2]string{master.Addr(), "1"})
	require.NoError(t, f.Server().Register("SENTINEL", func(peer *server.Peer, _ string, args []string) {
		view := f.view.Load()
		f.asked.Add(1)
		host, port, _ := net.SplitHostPort(view[0])
		switch {
		case args[1] != "main":
			peer.WriteNull()
		case strings.EqualFold(args[0], "master"):
			peer.WriteStrings([]string{"config-epoch", view[1]})
		default:
			peer.WriteStrings([]string{host, port})
		}
	}))
	return f
}

func open(t *testing.T, master string, fakes ...*fake) *limiter.Limiter {
	var urls []string
	for _, f := range fakes {
		urls = append(urls, "redis://"+f.Addr())
	}
	pool, err := sentinel.NewPool(master, urls)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	l, err := limiter.New(pool, "s", limiter.Policy{limiter.Window(1e9, time.Hour)}, limiter.WithFailOpen())
	require.NoError(t, err)
	return l
}

func TestThePoolFollowsTheNewestAnswer(t *testing.T) {
	old, promoted := miniredis.RunT(t), miniredis.RunT(t)
	old.RequireAuth("secret")
	promoted.RequireAuth("secret")
	dead, lagging, leader := startFake(t, old), startFake(t, old), startFake(t, old)
	l := open(t, "redis://:secret@main/2", dead, lagging, leader)
	dead.Close()
	chargedAt := func(master *miniredis.Miniredis) bool {
		master.FlushAll()
		res, err := l.Allow(t.Context(), "alice")
		return err == nil && !res.Degraded && len(master.DB(2).Keys()) == 1
	}
	require.True(t, chargedAt(old))

	leader.view.Store(&[2]string{promoted.Addr(), "2"})
	require.Eventually(t, func() bool { return chargedAt(promoted) }, 10*time.Second, time.Millisecond)
	assert.Eventually(t, func() bool { return old.CurrentConnectionCount() == 0 }, 10*time.Second, time.Millisecond)

	leader.Close()
	for asked := lagging.asked.Load(); lagging.asked.Load() < asked+6; {
		require.True(t, chargedAt(promoted), "it does not go back to an older configuration")
	}
	lagging.view.Store(&[2]string{old.Addr(), "0"})
	require.Eventually(t, func() bool { return chargedAt(old) }, 10*time.Second, time.Millisecond, "unless the Sentinel was set up anew")
	lagging.Close()
	assert.True(t, chargedAt(old), "with no Sentinel left, it keeps its master")
}

func TestAMisspeltMasterIsNoOutage(t *testing.T) {
	res, err := open(t, "redis://mian", startFake(t, miniredis.RunT(t))).Allow(t.Context(), "alice")
	assert.ErrorContains(t, err, `"mian"`)
	assert.False(t, res.Allowed)
}

func TestNewPoolNamesTheBadURLAndNotItsPassword(t *testing.T) {
	for want, urls := range map[string][]string{
		"the master: the Redis URL": {"main", "redis://a"},
		"master's name":             {"redis://:secret@", "redis://a"},
		"at least one":              {"redis://main"},
		"Sentinel 2":                {"redis://main", "redis://a", "redis://:secret%zz@b"},
	} {
		_, err := sentinel.NewPool(urls[0], urls[1:])
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestASentinelThatNamesAReplicaIsPassedOver(t *testing.T) {
	for _, role := range []string{"replica", "slave"} {
		t.Run(role, func(t *testing.T) { checkReplicaIsPassedOver(t, role) })
	}
}

func checkReplicaIsPassedOver(t *testing.T, role string) {
	master, replica := miniredis.RunT(t), miniredis.RunT(t)
	replica.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if command == "HELLO" {
			peer.WriteStrings([]string{"role", role})
		}
		return command == "HELLO"
	})
	wrong := startFake(t, replica)
	wrong.view.Store(&[2]string{replica.Addr(), "2"})
	l := open(t, "redis://main", wrong, startFake(t, master))
	for charged := 0; charged < 3 || wrong.asked.Load() < 6; {
		if res, err := l.Allow(t.Context(), "alice"); err == nil && !res.Degraded {
			charged++
		}
		require.Less(t, wrong.asked.Load(), int64(200), "the other Sentinel is never followed")
	}
	assert.Empty(t, replica.Keys())
	assert.NotEmpty(t, master.Keys())
}

func TestAHungSentinelDoesNotHideAWrongPassword(t *testing.T) {
	master := miniredis.RunT(t)
	hung, locked := startFake(t, master), startFake(t, master)
	hung.Server().SetPreHook(func(*server.Peer, string, ...string) bool { return true })
	locked.Server().SetPreHook(func(peer *server.Peer, _ string, _ ...string) bool {
		peer.WriteError("NOAUTH Authentication required.")
		return true
	})
	l := open(t, "redis://main", hung, locked)
	for range 3 {
		res, err := l.Allow(t.Context(), "alice")
		require.ErrorContains(t, err, "password")
		assert.False(t, res.Allowed)
	}
}

func TestAPanicInTheDialerIsAnErrorAndNoOutage(t *testing.T) {
	pool, err := sentinel.NewPool("redis://main", []string{"redis://" + startFake(t, miniredis.RunT(t)).Addr()},
		redis.DialNetDial(func(string, string) (net.Conn, error) { panic("no tunnel") }))
	require.NoError(t, err)
	defer pool.Close()
	l, err := limiter.New(pool, "s", limiter.Policy{limiter.Cooldown(time.Hour)}, limiter.WithFailOpen())
	require.NoError(t, err)
	res, err := l.Allow(t.Context(), "alice")
	assert.ErrorContains(t, err, "no tunnel")
	assert.False(t, res.Allowed)
}

// A rejectedConn has had a TLS alert and then a reset, so only a read tells the reason.
type rejectedConn struct{ net.Conn }

func (rejectedConn) Write([]byte) (int, error) {
	return 0, &net.OpError{Op: "write", Err: syscall.ECONNRESET}
}

func (rejectedConn) Read([]byte) (int, error) {
	const certificateRequired = 116
	return 0, &net.OpError{Op: "remote error", Err: tls.AlertError(certificateRequired)}
}

func TestARejectedCertificateIsNoOutageThoughEveryWriteFails(t *testing.T) {
	pool, err := sentinel.NewPool("redis://main", []string{"redis://" + startFake(t, miniredis.RunT(t)).Addr()},
		redis.DialNetDial(func(network, addr string) (net.Conn, error) {
			conn, err := net.Dial(network, addr)
			return rejectedConn{conn}, err
		}))
	require.NoError(t, err)
	defer pool.Close()
	l, err := limiter.New(pool, "s", limiter.Policy{limiter.Cooldown(time.Hour)}, limiter.WithFailOpen())
	require.NoError(t, err)
	res, err := l.Allow(t.Context(), "alice")
	assert.ErrorContains(t, err, "certificate")
	assert.False(t, res.Allowed)
}
