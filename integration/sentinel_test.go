package integration

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/sentinel"
)

// A watched is a master, a replica and three Sentinels, with different passwords.
type watched struct {
	master, replica *redistest.Server
	sentinels       nodes
}

func startWatched(t *testing.T) (w watched) {
	start := func(args ...string) *redistest.Server {
		server := redistest.Start(t, append(args, "--requirepass", "data", "--masterauth", "data", "--repl-diskless-sync-delay", "0")...)
		server.Dial = []redis.DialOption{redis.DialPassword("data")}
		return server
	}
	w.master = start()
	host, port, _ := net.SplitHostPort(w.master.Addr)
	w.replica = start("--replicaof", host, port)
	eventually(t, "the replica is in step", func() bool { return says(w.replica, "master_link_status:up", "INFO", "replication") })
	config := fmt.Sprintf(`requirepass watch
sentinel monitor main %s %s 2
sentinel auth-pass main data
sentinel down-after-milliseconds main 1000
sentinel failover-timeout main 3000
`, host, port)
	for range 3 {
		s := redistest.StartWith(t, config, "--sentinel")
		s.Dial = []redis.DialOption{redis.DialPassword("watch")}
		w.sentinels = append(w.sentinels, s)
	}
	for _, s := range w.sentinels {
		eventually(t, "the Sentinels have met", func() bool {
			return says(s, "slaves=1,sentinels=3", "INFO", "sentinel") && says(s, "master-link-status ok", "SENTINEL", "REPLICAS", "main")
		})
	}
	return w
}

// open returns a pool whose list begins with a dead Sentinel and a hung one.
func (w watched) open(t *testing.T) *sentinel.Pool {
	dead, hung := redistest.Start(t), redistest.Start(t)
	dead.Kill()
	hung.Signal(syscall.SIGSTOP)
	urls := []string{dead.URL(), hung.URL()}
	for _, s := range w.sentinels {
		urls = append(urls, strings.Replace(s.URL(), "//", "//:watch@", 1))
	}
	pool, err := sentinel.NewPool("redis://:data@main/1", urls)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

// failOver starts a load, causes a failover, and waits for the load to follow.
func (w watched) failOver(t *testing.T, pool *sentinel.Pool, cause func()) audit {
	ld := startLoad(t, build(t, pool, "api", roomy), users(30), patience)
	settle(t, w.master)
	cause()
	_, port, _ := net.SplitHostPort(w.replica.Addr)
	failover := eventually(t, "the Sentinels name the replica", func() bool {
		return says(w.sentinels[0], port, "SENTINEL", "get-master-addr-by-name", "main")
	})
	back := eventually(t, "the pool has moved", func() bool { return says(w.replica, "cmdstat_evalsha", "INFO", "commandstats") }) + ld.progress(t)
	a := ld.audit(t)
	t.Logf("failover took %v, and service was back %v later; %+v", failover, back, a)
	return a
}

func TestSentinelFollowsAManualFailover(t *testing.T) {
	w := startWatched(t)
	pool := w.open(t)
	exercise(t, pool)
	a := w.failOver(t, pool, func() { w.sentinels[0].Do("SENTINEL", "FAILOVER", "main") })
	assert.Zero(t, a.Failed)
	assert.True(t, says(w.master, "role:master", "INFO", "replication"), "the pool left before the old master was demoted")
	eventually(t, "the old master has no client of the pool", func() bool { return !says(w.master, "(?i)cmd=eval", "CLIENT", "LIST") })
}

func TestSentinelRecoversFromTheLossOfTheMaster(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "hung": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			w := startWatched(t)
			assert.Positive(t, w.failOver(t, w.open(t), func() { w.master.Signal(signal) }).Failed)
		})
	}
}
