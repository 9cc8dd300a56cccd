package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	redigo "github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/limiter/limiter/embedded"
)

// With this variable set, the test binary is the gateway.
const gatewayEnv = "GATEWAY_TEST_PROCESS"

func TestMain(m *testing.M) {
	if os.Getenv(gatewayEnv) != "" {
		main()
		return
	}
	m.Run()
}

// startProcess runs cmd until the test ends.
func startProcess(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { kill(cmd) })
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// startGateway starts a gateway process, and returns a client for it.
func startGateway(t *testing.T, redisURL string, plans []byte, flags ...string) (client, *exec.Cmd) {
	file := filepath.Join(t.TempDir(), "plans.yaml")
	require.NoError(t, os.WriteFile(file, plans, 0o600))
	cmd := exec.Command(os.Args[0], "-http", "127.0.0.1:0", "-grpc", "127.0.0.1:0", "-plans", file)
	cmd.Args = append(cmd.Args, flags...)
	cmd.Env, cmd.Stderr = append(os.Environ(), gatewayEnv+"=1", "REDIS_URL="+redisURL, "ADMIN_PASSWORD="), os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	startProcess(t, cmd)
	var httpAddr, grpcAddr string
	_, err = fmt.Fscanf(bufio.NewReader(out), "HTTP on %s and gRPC on %s", &httpAddr, &grpcAddr)
	require.NoError(t, err)
	return dial(t, httpAddr, grpcAddr), cmd
}

// startRedis starts $REDIS_SERVER, or else redis-server, and returns its URL.
func startRedis(t *testing.T) string {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	if err != nil && os.Getenv("REDIS_SERVER") == "" {
		t.Skip("no redis-server on PATH")
	}
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "redis") // t.TempDir is too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	startProcess(t, exec.Command(binary, "--port", "0", "--unixsocket", socket, "--dir", dir, "--save", ""))
	require.Eventually(t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}, time.Minute, 5*time.Millisecond)
	return "unix://" + socket
}

func TestTheGatewayRunsWithNothingSet(t *testing.T) {
	c, _ := startGateway(t, "", defaultPlans)
	assert.Equal(t, "THREE SHORT WORDS\n", c.as("demo-free").post(100, "three short words").body)
	assert.Equal(t, 401, c.admin("", "PUT", "ada?for=10m"))
}

func TestOnAClusterTheSettingKeepsATenantsKeysTogether(t *testing.T) {
	for setting, want := range map[string][]string{
		"":                      {"rl:{global:all", "rl:{requests:ada", "rl:{tokens:ada", "rl:{calls:ada"},
		"shard_by_tenant: true": {"rl:{global:all", "rl:{ada"},
	} {
		server, err := embedded.StartAt(time.Now()) // answers as a Cluster of one node
		require.NoError(t, err)
		t.Cleanup(func() { _ = server.Close() })
		plans := plansWith("replicas: 2", "replicas: 2\n"+setting)
		c, _ := startGateway(t, server.URL()+"?max_redirects=2", plans, "-cluster") // only a Cluster's URL has that parameter
		stream := c.mustChat(500, "one two")

		conn := server.Pool().Get()
		keys, err := redigo.Strings(conn.Do("KEYS", "*"))
		require.NoError(t, errors.Join(err, conn.Close()))
		tags := map[string]bool{}
		for _, key := range keys {
			if tag, _, _ := strings.Cut(key, "}"); !strings.Contains(tag, "doctor") {
				tags[tag] = true
			}
		}
		assert.ElementsMatch(t, want, slices.Collect(maps.Keys(tags)))
		require.NoError(t, stream.end())
		g, _ := connect(t, server.URL(), plans)
		assert.Equal(t, 2, tokensCharged(t, g))
	}
}

func TestOnSIGTERMCallsInProgressEndAndAreSettled(t *testing.T) {
	url, plans := startRedis(t), plansWith()
	c, process := startGateway(t, url, plans)
	g, _ := connect(t, url, plans)
	stream := c.mustChat(500, "one")
	finishPost := c.startPost("two")
	require.Eventually(t, func() bool { return tokensCharged(t, g) == 500+256 }, time.Minute, 5*time.Millisecond)

	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(c.url, "http://"))
		return err != nil || conn.Close() != nil
	}, time.Minute, 5*time.Millisecond, "it takes no new call")
	reply, err := stream.say("three")
	require.NoError(t, err)
	assert.Equal(t, "THREE", reply)
	require.NoError(t, stream.end())
	assert.Equal(t, "TWO\n", finishPost().body)

	require.NoError(t, process.Wait())
	assert.Equal(t, 3, tokensCharged(t, g))
}

func TestASilentConnectionDoesNotHoldUpTheShutdown(t *testing.T) {
	t.Parallel()
	c, process := startGateway(t, "", defaultPlans)
	silent, err := net.Dial("tcp", c.conn.Target())
	require.NoError(t, err)
	defer silent.Close()
	_, err = silent.Read(make([]byte, 1)) // the server's half of the handshake
	require.NoError(t, err)

	watchdog := time.AfterFunc(drainTime+flushTime, func() { _ = process.Process.Kill() })
	defer watchdog.Stop()
	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.NoError(t, process.Wait())
}

// A load makes calls from many goroutines. It counts a stream as in progress
// from its first reply until just before it is ended, which is no longer than
// the gateway does.
type load struct {
	slots                  int64
	inProgress, tokensUsed atomic.Int64
}

func (l *load) run(t *testing.T, d time.Duration, gateways ...client) {
	var callers sync.WaitGroup
	end := time.Now().Add(d)
	for i := range 9 {
		callers.Go(func() {
			for c := gateways[i%len(gateways)]; time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
				if c.post(50, "one").status == 200 {
					l.tokensUsed.Add(1)
				}
				s, err := c.chat(70, "one two")
				if err != nil {
					assert.Equal(t, codes.ResourceExhausted, status.Code(err))
					continue
				}
				assert.LessOrEqual(t, l.inProgress.Add(1), l.slots)
				time.Sleep(50 * time.Millisecond)
				l.inProgress.Add(-1)
				assert.NoError(t, s.end())
				l.tokensUsed.Add(2)
			}
		})
	}
	callers.Wait()
}

func TestThreeGatewaysKeepAPlanThoughOneIsKilled(t *testing.T) {
	const lease = 4 * time.Second
	url := startRedis(t)
	plans := plansWith("concurrent 2 lease 1m", "concurrent 4 lease 4s",
		"1000/minute", "100000/minute", "100/minute", "100000/minute", "1000/24h", "1000000/24h")
	first, _ := startGateway(t, url, plans)
	second, _ := startGateway(t, url, plans)
	doomed, process := startGateway(t, url, plans)
	l := load{slots: 4}
	l.run(t, time.Second, first, second, doomed)
	require.Positive(t, l.tokensUsed.Load())

	// Four calls take the four slots, and the process with two of them dies.
	long := []chat{first.mustChat(100, "one"), second.mustChat(100, "one")}
	doomed.mustChat(300, "one")
	doomed.mustChat(4000, "one")
	l.inProgress.Store(2)
	kill(process)
	_, err := first.unary(10, "one")
	assert.LessOrEqual(t, retryDelay(t, err), lease)

	// One lease later the two slots are back. The calls that still run have kept theirs.
	l.run(t, lease, first, second)
	long = append(long, first.mustChat(100, "one"), second.mustChat(100, "one"))
	assert.Equal(t, 429, first.post(10, "one").status)
	for _, s := range long {
		require.NoError(t, s.end())
	}

	g, _ := connect(t, url, plans)
	assert.Equal(t, int(l.tokensUsed.Load())+len(long)+300+4000, tokensCharged(t, g))
}
