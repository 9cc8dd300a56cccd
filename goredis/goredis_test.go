package goredis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/driver"
)

// Faults, slots and failovers need real servers: see the integration module.

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// kinds makes each kind of client for one server.
var kinds = map[string]func(addr string, dial dialer) redis.UniversalClient{
	"single": single,
	"RESP2": func(addr string, dial dialer) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: addr, Dialer: dial, Protocol: 2, ContextTimeoutEnabled: true})
	},
	"cluster": func(addr string, dial dialer) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, Dialer: dial})
	},
	"ring": func(addr string, dial dialer) redis.UniversalClient {
		return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": addr}, Dialer: dial})
	},
	"embedded": func(addr string, dial dialer) redis.UniversalClient {
		return struct{ *redis.Client }{single(addr, dial).(*redis.Client)}
	},
	"opaque AutoPipeliner": func(addr string, dial dialer) redis.UniversalClient {
		client := single(addr, dial)
		auto, _ := client.AutoPipeline()
		return closesBoth{auto, client}
	},
	"opaque": func(addr string, dial dialer) redis.UniversalClient {
		return struct{ redis.UniversalClient }{single(addr, dial)}
	},
}

type closesBoth struct {
	*redis.AutoPipeliner
	client redis.UniversalClient
}

func (c closesBoth) Close() error { return c.client.Close() }

func single(addr string, dial dialer) redis.UniversalClient {
	return redis.NewClient(&redis.Options{Addr: addr, Dialer: dial})
}

func withEachKind(t *testing.T, dial dialer, test func(*testing.T, *miniredis.Miniredis, redis.UniversalClient)) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			mini := miniredis.RunT(t)
			test(t, mini, closing(t, open(mini.Addr(), dial)))
		})
	}
}

func closing(t *testing.T, client redis.UniversalClient) redis.UniversalClient {
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

func build(t *testing.T, pool limiter.Pool, opts ...limiter.Option) *limiter.Limiter {
	l, err := limiter.New(pool, "sms", limiter.Policy{limiter.Window(10, time.Hour)}, append(opts, limiter.WithTimeout(time.Minute))...)
	require.NoError(t, err)
	return l
}

func TestANilClientIsAnErrorFromNew(t *testing.T) {
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), (*redis.Ring)(nil)} {
		for _, pool := range []limiter.Pool{NewPool(client), limiter.Sharded(NewPool(client))} {
			_, err := limiter.New(pool, "sms", limiter.Policy{limiter.Cooldown(time.Hour)})
			assert.ErrorContains(t, err, "client is nil")
			_, err = limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{make([]byte, 32)}})
			assert.ErrorContains(t, err, "client is nil")
		}
	}
}

func TestAWrapperMustEmbedThePool(t *testing.T) {
	pool := NewPool(closing(t, single(miniredis.RunT(t).Addr(), nil)))
	res, err := build(t, struct{ *Pool }{pool}).Allow(t.Context(), "alice")
	require.NoError(t, err)
	assert.True(t, res.Allowed)

	res, err = build(t, struct{ limiter.Pool }{pool}, limiter.WithFailOpen()).Allow(t.Context(), "alice")
	assert.ErrorContains(t, err, "embed")
	assert.False(t, res.Allowed, "it is no outage")
}

// A hook calls its function with each script, and fails the command if that does. It passes
// over the question for a proxy, which has no keys, so that a fault meets the script itself.
type hook func(redis.Cmder) error

func (h hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.ProcessPipelineHook(func(ctx context.Context, _ []redis.Cmder) error { return next(ctx, cmd) })(ctx, []redis.Cmder{cmd})
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if strings.HasPrefix(cmd.Name(), "eval") && cmd.Args()[2] != 0 {
				if err := h(cmd); err != nil {
					return err
				}
			}
		}
		return next(ctx, cmds)
	}
}

func TestOnlyASingleClientMixesSubjectsInAScript(t *testing.T) {
	withEachKind(t, nil, func(t *testing.T, _ *miniredis.Miniredis, client redis.UniversalClient) {
		var mostKeys atomic.Int64
		client.AddHook(hook(func(cmd redis.Cmder) error {
			mostKeys.Store(max(mostKeys.Load(), int64(cmd.Args()[2].(int))))
			return nil
		}))
		l := build(t, NewPool(client))
		_, err := limiter.AllowAll(t.Context(), l.For("alice"), l.For("bob"))
		require.NoError(t, err)
		want := 1
		if _, ok := client.(*redis.Client); ok {
			want = 2
		}
		assert.EqualValues(t, want, mostKeys.Load())
	})
}

func TestAHooksErrorIsKeptAndIsNoOutage(t *testing.T) {
	withEachKind(t, nil, func(t *testing.T, _ *miniredis.Miniredis, client redis.UniversalClient) {
		refusal := errors.New("not from this tenant")
		client.AddHook(hook(func(redis.Cmder) error { return refusal }))
		res, err := build(t, NewPool(client), limiter.WithFailOpen()).Allow(t.Context(), "alice")
		assert.ErrorIs(t, err, refusal)
		assert.False(t, res.Allowed)
	})
}

func TestAFailingCredentialsProviderIsNoOutage(t *testing.T) {
	expired := errors.New("the role has expired")
	client := closing(t, redis.NewClient(&redis.Options{
		Addr:                       miniredis.RunT(t).Addr(),
		CredentialsProviderContext: func(context.Context) (string, string, error) { return "", "", expired },
	}))
	res, err := build(t, NewPool(client), limiter.WithFailOpen()).Allow(t.Context(), "alice")
	assert.ErrorIs(t, err, expired)
	assert.False(t, res.Allowed)
}

func TestADialersOwnErrorIsAnOutage(t *testing.T) {
	down := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("the tunnel is down") }
	withEachKind(t, down, func(t *testing.T, _ *miniredis.Miniredis, client redis.UniversalClient) {
		if strings.Contains(t.Name(), "opaque") {
			t.Skip("its Dialer is hidden")
		}
		res, err := build(t, NewPool(client), limiter.WithFailOpen()).Allow(t.Context(), "alice")
		require.NoError(t, err)
		assert.True(t, res.Degraded)
	})
}

// A lossyConn closes in place of passing on a script's reply, while lose is set.
type lossyConn struct {
	net.Conn
	lose   *atomic.Bool
	doomed bool
}

func lossy(lose *atomic.Bool) dialer {
	return func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return &lossyConn{Conn: conn, lose: lose}, err
	}
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.lose.Load() && strings.Contains(string(p), "EVAL") {
		c.doomed = true // until the reply, since a command can take several writes
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed && n > 0 && p[0] != '-' {
		_ = c.Close()
		return 0, io.EOF
	}
	c.doomed = false
	return n, err
}

func TestACallWhoseReplyIsLostIsChargedOnce(t *testing.T) {
	var lose atomic.Bool
	withEachKind(t, lossy(&lose), func(t *testing.T, _ *miniredis.Miniredis, client redis.UniversalClient) {
		l := build(t, NewPool(client))
		lose.Store(true)
		_, err := l.Allow(t.Context(), "alice")
		lose.Store(false)
		require.ErrorIs(t, err, limiter.ErrUnavailable)
		res, err := l.Peek(t.Context(), "alice")
		require.NoError(t, err)
		assert.Equal(t, 9, res.Remaining)
	})
}

func TestAReplyLostAfterARedirectionDoesNotLookLikeTheRedirection(t *testing.T) {
	old, owner := miniredis.RunT(t), miniredis.RunT(t)
	old.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if command == "EVAL" {
			peer.WriteError("MOVED 1 " + owner.Addr())
		}
		return command == "EVAL"
	})
	var lose atomic.Bool
	lose.Store(true)
	s := sender{client: closing(t, kinds["cluster"](old.Addr(), lossy(&lose)))}
	commands := make([]driver.Command, 3)
	for i := range commands {
		commands[i].Args = []any{"EVAL", "return {redis.call('INCR', KEYS[1])}", 1, fmt.Sprint(i)}
	}
	s.Do(time.Now().Add(time.Minute), commands)
	require.NotEmpty(t, owner.Keys())
	for _, command := range commands {
		assert.Equal(t, driver.Broken, driver.FaultOf(command.Err), command.Err)
	}
}

// startRing returns a Ring of two shards, and a limiter that fails open on it. The
// shards ask for the password, unless it is empty, and the Ring does not have it.
func startRing(t *testing.T, heartbeat time.Duration, password string) (*redis.Ring, [2]*miniredis.Miniredis, *limiter.Limiter) {
	shards := [2]*miniredis.Miniredis{miniredis.RunT(t), miniredis.RunT(t)}
	for _, shard := range shards {
		shard.RequireAuth(password) // before the first heartbeat, since miniredis's HELLO reads it with no lock
	}
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": shards[0].Addr(), "b": shards[1].Addr()}, HeartbeatFrequency: heartbeat, DialerRetries: 1,
	})
	return ring, shards, build(t, NewPool(closing(t, ring)), limiter.WithFailOpen())
}

func TestADeadShardOpensOnlyItsOwnSubjects(t *testing.T) {
	_, shards, l := startRing(t, time.Hour, "")
	degraded := func() int {
		var count atomic.Int64
		var callers sync.WaitGroup
		for i := range 40 {
			callers.Go(func() {
				if res, err := l.Allow(t.Context(), fmt.Sprint(i)); assert.NoError(t, err) && res.Degraded {
					count.Add(1)
				}
			})
		}
		callers.Wait()
		return int(count.Load())
	}
	require.Zero(t, degraded())
	lost := len(shards[0].Keys())
	require.NotZero(t, lost)
	require.Len(t, shards[1].Keys(), 40-lost)
	shards[0].Close()
	for range 3 {
		assert.Equal(t, lost, degraded())
	}
}

func TestARingThatDroppedItsShardsSaysWhy(t *testing.T) {
	ring, shards, l := startRing(t, time.Millisecond, "secret")
	require.Eventually(t, func() bool { return ring.Len() == 0 }, time.Minute, time.Millisecond)
	res, err := l.Allow(t.Context(), "alice")
	require.ErrorContains(t, err, "password")
	assert.False(t, res.Allowed)

	for _, shard := range shards {
		shard.Close()
	}
	res, err = l.Allow(t.Context(), "alice")
	require.NoError(t, err)
	assert.True(t, res.Degraded)
}

func TestAWrapperAroundANilPoolIsAnErrorFromNew(t *testing.T) {
	wrapper := struct{ *Pool }{}
	for _, pool := range []limiter.Pool{wrapper, limiter.Sharded(wrapper)} {
		_, err := limiter.New(pool, "test", limiter.Policy{limiter.Cooldown(time.Minute)})
		assert.ErrorContains(t, err, "nil pool")
	}
}

func TestAFailoverClientsServerMustNotBeAReplica(t *testing.T) {
	for role, want := range map[string]error{"master": nil, "replica": driver.ErrReplica, "slave": driver.ErrReplica} {
		for _, hello := range []any{[]any{"role", role}, map[any]any{"role": role}} {
			err := checkServer(t.Context(), failoverAddr, func(cmd redis.Cmder) error {
				cmd.(onceCmd).SetVal(hello)
				return nil
			})
			assert.Equal(t, want, err, hello)
		}
	}
}

func TestAMultiDBClientWithNoHealthyServerIsAnOutage(t *testing.T) {
	for _, err := range []error{redis.ErrTemporarilyNotAvailable, redis.ErrPermanentlyNotAvailable} {
		assert.Equal(t, driver.Broken, driver.FaultOf(translate(err)), err)
	}

	mini := miniredis.RunT(t)
	client, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients:              []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: mini.Addr(), DialerRetries: 1, MaxRetries: -1}}},
		CircuitBreakerConfig: &redis.MultiDBCircuitBreakerConfig{FailureThreshold: 1},
	})
	require.NoError(t, err)
	pool := NewPool(closing(t, client))
	res, err := build(t, pool).Allow(t.Context(), "alice")
	require.NoError(t, err)
	require.True(t, res.Allowed)

	mini.Close()
	require.Eventually(t, func() bool {
		err := client.Ping(t.Context()).Err()
		return errors.Is(err, redis.ErrTemporarilyNotAvailable) || errors.Is(err, redis.ErrPermanentlyNotAvailable)
	}, time.Minute, time.Millisecond)
	for range 5 {
		res, err := build(t, pool, limiter.WithFailOpen()).Allow(t.Context(), "alice")
		require.NoError(t, err)
		assert.True(t, res.Degraded)
	}
}

// A timeoutCounter is an Options.Limiter.
type timeoutCounter struct{ results, timeouts atomic.Int64 }

func (*timeoutCounter) Allow() error { return nil }

func (c *timeoutCounter) ReportResult(err error) {
	c.results.Add(1)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.timeouts.Add(1)
	}
}

// leaveIdle leaves so many idle connections in the client's pool.
func leaveIdle(t *testing.T, client *redis.Client, count int) {
	var held []*redis.Conn
	for range count {
		conn := client.Conn()
		require.NoError(t, conn.Ping(t.Context()).Err())
		held = append(held, conn)
	}
	for _, conn := range held {
		require.NoError(t, conn.Close())
	}
}

func TestDroppingIdleConnectionsDoesNotTripTheImportersLimiter(t *testing.T) {
	mini, counter := miniredis.RunT(t), new(timeoutCounter)
	client := redis.NewClient(&redis.Options{Addr: mini.Addr(), Limiter: counter})
	closing(t, client)
	leaveIdle(t, client, 5)
	var demoted atomic.Bool
	demoted.Store(true)
	mini.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		hasKeys := command == "EVALSHA" && args[1] != "0"
		refuse := hasKeys && demoted.Swap(false)
		if refuse {
			peer.WriteError("READONLY You can't write against a read only replica.")
		}
		return refuse
	})

	_, err := build(t, NewPool(client)).Allow(t.Context(), "alice")
	require.NoError(t, err)
	assert.Greater(t, mini.TotalConnectionCount(), 5, "the idle connections were dropped")
	assert.Zero(t, counter.timeouts.Load())
	before := counter.results.Load()
	require.NoError(t, client.Ping(t.Context()).Err())
	assert.Equal(t, before+1, counter.results.Load(), "the client keeps its Limiter")
}

func TestAClientThatHidesItsOptionsIsTestedAfterAnOutage(t *testing.T) {
	mini := miniredis.RunT(t)
	mini.SetError("LOADING Redis is loading the dataset in memory")
	n := newOpaqueNode(closing(t, kinds["opaque"](mini.Addr(), nil)))
	_, err := n.Conn(t.Context(), driver.Check{Ping: true, PingNew: true})
	assert.ErrorContains(t, err, "LOADING")
	mini.SetError("")
	_, err = n.Conn(t.Context(), driver.Check{Ping: true, PingNew: true})
	assert.NoError(t, err)
}

func TestShardedMarksAWrappedClientAsAProxyToo(t *testing.T) {
	client := closing(t, kinds["embedded"](miniredis.RunT(t).Addr(), nil))
	client.AddHook(hook(func(cmd redis.Cmder) error {
		assert.Contains(t, cmd.Args(), "rl:{sms:alice}:shard")
		return nil
	}))
	_, err := build(t, limiter.Sharded(NewPool(client))).Allow(t.Context(), "alice")
	require.NoError(t, err)
}
