package goredis

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// An everyCommandHook calls its function before each command and pipeline.
type everyCommandHook func()

func (everyCommandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h everyCommandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h(); return next(ctx, cmd) }
}

func (h everyCommandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h(); return next(ctx, cmds) }
}

func withHook(o *redis.Options, h redis.Hook) *redis.Client {
	client := redis.NewClient(o)
	client.AddHook(h)
	return client
}

// placesOfPanic make a client that calls a function in some code of the importer.
var placesOfPanic = map[string]func(o *redis.Options, call func()) *redis.Client{
	"a hook, for scripts": func(o *redis.Options, call func()) *redis.Client {
		return withHook(o, hook(func(redis.Cmder) error { call(); return nil }))
	},
	"a hook, for every command": func(o *redis.Options, call func()) *redis.Client { return withHook(o, everyCommandHook(call)) },
	"the dialer": func(o *redis.Options, call func()) *redis.Client {
		o.Dialer = func(_ context.Context, network, addr string) (net.Conn, error) {
			call()
			return net.Dial(network, addr)
		}
		return redis.NewClient(o)
	},
	"a slow dialer": func(o *redis.Options, call func()) *redis.Client {
		o.Dialer = func(_ context.Context, network, addr string) (net.Conn, error) {
			<-time.After(2 * probeAfter) // so that a probe starts beside it
			call()
			return net.Dial(network, addr)
		}
		return redis.NewClient(o)
	},
	"CredentialsProvider": func(o *redis.Options, call func()) *redis.Client {
		o.CredentialsProvider = func() (string, string) { call(); return "", "" }
		return redis.NewClient(o)
	},
	"CredentialsProviderContext": func(o *redis.Options, call func()) *redis.Client {
		o.CredentialsProviderContext = func(context.Context) (string, string, error) { call(); return "", "", nil }
		return redis.NewClient(o)
	},
	"OnConnect": func(o *redis.Options, call func()) *redis.Client {
		o.OnConnect = func(context.Context, *redis.Conn) error { call(); return nil }
		return redis.NewClient(o)
	},
}

func TestAPanicInTheImportersCodeIsAnErrorAndNoOutage(t *testing.T) {
	for place, open := range placesOfPanic {
		t.Run(place, func(t *testing.T) {
			var mended atomic.Bool
			client := open(&redis.Options{Addr: miniredis.RunT(t).Addr(), PoolSize: 2}, func() {
				if !mended.Load() {
					panic("no token")
				}
			})
			l := build(t, NewPool(closing(t, client)), limiter.WithFailOpen())
			for range 4 { // more than the pool has places
				res, err := l.Allow(t.Context(), "alice")
				require.ErrorIs(t, err, limiter.ErrUnavailable)
				require.ErrorContains(t, err, "no token")
				assert.False(t, res.Allowed)
			}

			mended.Store(true)
			require.Eventually(t, func() bool { // a probe that panicked may still be on its way
				res, err := l.Allow(t.Context(), "alice")
				return err == nil && assert.Equal(t, 9, res.Remaining)
			}, time.Minute, time.Millisecond)
		})
	}
}

func TestAPanicInTheHookOfAnyKindOfClientIsAnError(t *testing.T) {
	withEachKind(t, nil, func(t *testing.T, _ *miniredis.Miniredis, client redis.UniversalClient) {
		client.AddHook(hook(func(redis.Cmder) error { panic("no span") }))
		res, err := build(t, NewPool(client), limiter.WithFailOpen()).Allow(t.Context(), "alice")
		assert.ErrorContains(t, err, "no span")
		assert.False(t, res.Allowed)
	})
}

func TestAPanicWhileAClusterLoadsItsLayoutIsAnError(t *testing.T) {
	addrs := []string{miniredis.RunT(t).Addr()}
	hooked := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	hooked.OnNewNode(func(node *redis.Client) { node.AddHook(everyCommandHook(func() { panic("no layout") })) })
	withOwnLayout := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: addrs, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { panic("no layout") },
	})
	for _, client := range []*redis.ClusterClient{hooked, withOwnLayout} {
		res, err := build(t, NewPool(closing(t, client)), limiter.WithFailOpen()).Allow(t.Context(), "alice")
		assert.ErrorContains(t, err, "no layout")
		assert.False(t, res.Allowed)
	}
}

// A closePanicker panics after it has closed.
type closePanicker struct{ net.Conn }

func (c closePanicker) Close() error {
	_ = c.Conn.Close()
	panic("no span")
}

func TestAPanicInClosingAProbeThatTimedOutIsAnError(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody reads
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.Error(t, probe(ctx, &redis.Options{
		Network: "tcp", Addr: listener.Addr().String(),
		Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := net.Dial(network, addr)
			return closePanicker{conn}, err
		},
	}))
}
