package goredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/driver"
)

// These interfaces do not embed redis.UniversalClient: its many methods would
// make this package slow to compile.

type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

type ringClient interface {
	Options() *redis.RingOptions
	GetShardClientForKey(key string) (*redis.Client, error)
}

// A router is the [driver.Router] of a Cluster or Ring. The client routes the
// commands. The router only finds each key's server, for its circuit breaker.
type router struct {
	client redis.UniversalClient
	// locate returns the client of a key's server. It may load the layout first.
	locate func(ctx context.Context, key string) (*redis.Client, error)
	reload func()
	// The addresses that the client was given, and how to log in to them.
	seeds []string
	login redis.Options

	nodes sync.Map // address to *node
}

func routeCluster(client redis.UniversalClient, c clusterClient) *router {
	o := c.Options()
	return &router{
		client: client, locate: c.MasterForKey, reload: func() { c.ReloadState(context.Background()) }, seeds: o.Addrs,
		login: redis.Options{
			Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, Username: o.Username, Password: o.Password,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider, AuthEmptyPassword: o.AuthEmptyPassword,
		},
	}
}

func routeRing(client redis.UniversalClient, c ringClient) *router {
	o := c.Options()
	return &router{
		client: client, reload: func() {}, seeds: slices.Collect(maps.Values(o.Addrs)),
		locate: func(_ context.Context, key string) (*redis.Client, error) { return c.GetShardClientForKey(key) },
		login: redis.Options{
			Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, Username: o.Username, Password: o.Password, DB: o.DB,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider, AuthEmptyPassword: o.AuthEmptyPassword,
		},
	}
}

func (r *router) driver() driver.Driver {
	return driver.Driver{Router: r, Sharded: true, Node: func(addr string) driver.Node {
		if n, ok := r.nodes.Load(addr); ok {
			return n.(*node)
		}
		return unknownNode{r}
	}}
}

// cancelled keeps locate from loading the layout.
var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (r *router) Owner(key string) string {
	owner, err := r.locate(cancelled, key)
	if err != nil {
		return ""
	}
	addr := owner.Options().Addr
	if driver.CheckEndpoint(addr) != nil {
		r.reload() // in case the setting was corrected
	}
	r.remember(addr, owner)
	return addr
}

// remember makes sure that addr has a node, and that the node has the present client of that server.
func (r *router) remember(addr string, server *redis.Client) {
	known, ok := r.nodes.Load(addr)
	if !ok {
		fresh := newNode(r.client, server)
		fresh.pipelines.Store(true)
		r.nodes.LoadOrStore(addr, fresh)
		return
	}
	if n := known.(*node); n.current() != server {
		n.server.Store(server)
	}
}

func (r *router) Redirect(node string, _ driver.ReplyError) (target string, once bool) {
	return node, false
}

// Suspect reloads the layout, which go-redis does not do for a master that hangs.
func (r *router) Suspect(string) { r.reload() }

// An unknownNode has the calls whose server is unknown: the layout is not loaded
// yet, or the server is marked as down. It sends them nowhere.
type unknownNode struct{ *router }

func (u unknownNode) Conn(ctx context.Context, _ driver.Check) (driver.Conn, error) {
	return u, connectOrProbe(ctx, func(ctx context.Context) error {
		_, err := u.locate(ctx, "")
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) { // that is about one slot
			return nil
		}
		return cmp.Or(u.Probe(ctx), markReply(err)) // a Ring marks a shard down for a wrong password too
	}, u.Probe)
}

// Do redirects each command whose server is known by now.
func (u unknownNode) Do(_ time.Time, commands []driver.Command) {
	const firstKey = 3
	for i := range commands {
		commands[i].Err = driver.ReplyError("MOVED")
		if _, err := u.locate(cancelled, fmt.Sprintf("%s", commands[i].Args[firstKey])); err != nil {
			commands[i].Err = driver.MarkNotRun(err)
		}
	}
}

func (unknownNode) Close(bool)          {}
func (unknownNode) Stats() driver.Stats { return driver.Stats{} }

// Probe returns as soon as one seed answers, if only with a rejection.
func (u unknownNode) Probe(ctx context.Context) (err error) {
	if _, err := u.locate(cancelled, ""); errors.Is(err, redis.ErrClosed) {
		return translate(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error, len(u.seeds))
	for _, addr := range u.seeds {
		o := u.login
		o.Network, o.Addr = "tcp", addr
		if o.Dialer == nil {
			o.Dialer = redis.NewDialer(&o)
		}
		go func() { results <- probe(ctx, &o) }()
	}
	for range u.seeds {
		err = <-results
		if err == nil || driver.FaultOf(err) == driver.Rejected {
			break
		}
	}
	return err
}
