// Package cluster connects limiters and codes to a Redis Cluster.
//
// All of one subject's keys are in one hash slot, so each decision about a subject
// stays atomic. Concurrent calls are pipelined to each master. A decision about
// several subjects is made in steps, unless they have one shard key: see
// [limiter.AllowAll] and [limiter.WithShardKey].
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/redisurl"
)

// A Pool is a [limiter.Pool] for a Cluster. It follows slot migrations and
// failovers, is safe for concurrent use, and runs nothing while idle.
//
// Limiters find the Cluster's layout through the Pool itself, so a wrapper
// should embed the *Pool. Through GetContext alone they are much slower, and
// slow to switch from a master that hangs.
type Pool struct {
	carrier
	router *router
}

type carrier = driver.Carrier

// NewPool returns a pool for the Cluster that the URLs lead to. One live node
// among them is enough. They are as for [limiter.NewPool], with no database or
// Unix socket. The first one's scheme, user and password are used for every
// node, as are opts. NewPool does not connect.
//
// With TLS, a node's certificate must name the address that the node announces,
// or [redis.DialTLSConfig] must give the ServerName.
func NewPool(urls []string, opts ...redis.DialOption) (*Pool, error) {
	if len(urls) == 0 {
		return nil, errors.New("cluster: at least one URL is required")
	}
	var first redisurl.URL
	seeds := make([]string, len(urls))
	for i, raw := range urls {
		u, err := redisurl.Parse(raw, redisurl.RedisPort)
		if i == 0 {
			first = u
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("cluster: URL %d: %w", i+1, err)
		case u.Socket != "":
			return nil, fmt.Errorf("cluster: URL %d: a Cluster is reached by host and port, not by a Unix socket", i+1)
		case u.DB != 0:
			return nil, fmt.Errorf("cluster: URL %d: a Cluster has only database 0", i+1)
		case u.TLS != first.TLS, u.User != nil && u.User.String() != first.User.String():
			return nil, fmt.Errorf("cluster: URL %d: its scheme, user and password must be those of the first", i+1)
		}
		seeds[i] = u.Addr()
	}

	opts = slices.Clone(opts)
	r := newRouter(seeds, func(node string) *redis.Pool { return redigo.OpenClosable(first, node, opts) })
	return &Pool{driver.Carry(redigo.Routed(r, r.Node)), r}, nil
}

var _ limiter.Pool = (*Pool)(nil)

// GetContext returns a connection for commands of your own. It takes each
// one's first argument for the key, and follows redirections. It is not for
// transactions or subscriptions, and its commands are bounded by the dial
// options' timeouts, not by ctx.
func (p *Pool) GetContext(ctx context.Context) (redis.Conn, error) {
	if err := cmp.Or(ctx.Err(), context.Cause(p.router.life)); err != nil {
		return nil, err
	}
	return &conn{router: p.router}, nil
}

// Close closes every connection, and limiters then find Redis unreachable.
// It may be called again.
func (p *Pool) Close() error {
	p.router.close()
	return nil
}
