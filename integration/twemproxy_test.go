package integration

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
)

// hashTags is the setting with which twemproxy keeps a subject's keys together.
const hashTags = `hash_tag: "{}"`

// startTwemproxy starts three servers and a proxy with the given lines of
// configuration. It runs $NUTCRACKER, and skips only if that is unset and there
// is no nutcracker on PATH.
func startTwemproxy(t *testing.T, config ...string) (addr string, shards []*redistest.Server) {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("NUTCRACKER"), "nutcracker"))
	if err != nil && os.Getenv("NUTCRACKER") == "" {
		t.Skip("no nutcracker on PATH")
	}
	require.NoError(t, err)

	var servers []string
	for i := range 3 {
		shards = append(shards, redistest.Start(t))
		servers = append(servers, fmt.Sprintf("  - %s:1 shard%d", shards[i].Addr, i))
	}
	addr = net.JoinHostPort("127.0.0.1", redistest.FreePort(t))
	lines := append([]string{"limits:", "listen: " + addr, "redis: true", "hash: murmur"}, config...)
	file := filepath.Join(t.TempDir(), "nutcracker.yml")
	require.NoError(t, os.WriteFile(file, []byte(strings.Join(append(append(lines, "servers:"), servers...), "\n  ")), 0o600))

	cmd := exec.CommandContext(t.Context(), binary, "-c", file, "-o", file+".log", "-a", "127.0.0.1", "-s", redistest.FreePort(t))
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
	eventually(t, "the proxy listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr, shards
}

func TestADeadShardBehindTwemproxyOpensOnlyItsOwnSubjects(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "hung": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			addr, shards := startTwemproxy(t, "timeout: 500")
			l := build(t, newPool(t, "redis://"+addr), "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
			subjects := users(30)
			atOnce(30, func(i int) { assert.False(t, allow(t, l, subjects[i]).Degraded) })
			keys, _ := redis.Strings(shards[0].Do("KEYS", "*"), nil)
			require.NotEmpty(t, keys)

			shards[0].Signal(signal)
			atOnce(30, func(i int) {
				down := strings.Contains(fmt.Sprint(keys), ":"+subjects[i]+"}")
				for range 2 {
					res, err := l.Allow(ctx, subjects[i])
					assert.NoError(t, err)
					assert.Equal(t, down, res.Degraded, subjects[i])
				}
			})
			if signal == syscall.SIGSTOP {
				shards[0].Signal(syscall.SIGCONT)
				for _, subject := range subjects {
					assert.LessOrEqual(t, used(t, l, subject), 3, "a call was resent")
				}
			}
		})
	}
}

func TestTheStoreSuitePassesThroughTwemproxyWithNoSetting(t *testing.T) {
	t.Parallel()
	addr, shards := startTwemproxy(t)
	var clocks []*redistest.Frozen
	for _, shard := range shards {
		clocks = append(clocks, shard.Freeze(storetest.Noon))
	}
	storetest.Run(t, func(t *testing.T, start time.Time) (limiter.Pool, func(time.Duration)) {
		for _, clock := range clocks {
			clock.Restart(start)
		}
		pool := redistest.FreezeBehind(&redis.Pool{MaxIdle: 8, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", addr) }})
		t.Cleanup(func() { _ = pool.Close() })
		return pool, func(d time.Duration) {
			for _, clock := range clocks {
				clock.Advance(d)
			}
		}
	})
}

func TestTwemproxyCountsExactlyWithOrWithoutItsSettings(t *testing.T) {
	t.Parallel()
	for _, config := range [][]string{nil, {hashTags}} {
		addr, _ := startTwemproxy(t, config...)
		var limiters []*limiter.Limiter
		for _, pool := range []limiter.Pool{newPool(t, "redis://"+addr), limiter.Sharded(newPool(t, "redis://"+addr))} {
			limiters = append(limiters, build(t, pool, "sms", hourly, limiter.WithTimeout(patience)))
		}
		var admitted atomic.Int64
		subjects := users(30)
		atOnce(900, func(i int) {
			if allow(t, limiters[i/30%2], subjects[i%30]).Allowed {
				admitted.Add(1)
			}
		})
		assert.EqualValues(t, 300, admitted.Load(), config)
	}
}

func TestADemotedShardBehindTwemproxyOpensOnlyItsOwnSubjects(t *testing.T) {
	t.Parallel()
	addr, shards := startTwemproxy(t)
	l := build(t, newPool(t, "redis://"+addr), "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
	subjects := users(30)
	atOnce(30, func(i int) { allow(t, l, subjects[i]) })
	keys, _ := redis.Strings(shards[0].Do("KEYS", "*"), nil)
	require.NotEmpty(t, keys)

	shards[0].Do("REPLICAOF", "127.0.0.1", redistest.FreePort(t))
	for _, subject := range subjects {
		demoted := strings.Contains(fmt.Sprint(keys), ":"+subject+"}")
		assert.Equal(t, demoted, allow(t, l, subject).Degraded, subject)
	}
}
