// Package goredis runs limiters and codes on a go-redis client that the program
// already has. It is a module of its own, so that only its users depend on
// go-redis.
package goredis

import (
	"context"
	"errors"
	"fmt"

	redigo "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/driver"
)

// A Pool is a [limiter.Pool] that sends through a go-redis client. It is safe
// for concurrent use, and runs nothing while idle. A wrapper must embed the *Pool.
type Pool struct{ carrier }

type carrier = driver.Carrier

var _ limiter.Pool = (*Pool)(nil)

// NewPool returns a pool for a single, failover, Cluster or Ring client. The client
// needs no special options, its hooks see every script call, and it stays yours to
// close. NewPool does not connect, and [limiter.New] reports a nil client.
//
// Make one pool for each client. Limiters on one pool share round trips, and only
// they can be combined in [limiter.AllowAll]. Any client but a *redis.Client is taken
// to have shards.
//
// A call is charged at most once, whatever the client's MaxRetries, and keeps the
// limiter's timeout, whatever the client's own timeouts. docs/deploying.md lists
// what differs from redigo.
func NewPool(client redis.UniversalClient) *Pool {
	return &Pool{driver.Carry(driverOf(client))}
}

func driverOf(client redis.UniversalClient) driver.Driver {
	if bounds.IsNil(client) {
		return driver.Driver{Err: errors.New("the go-redis client is nil")}
	}
	var only driver.Node
	var announced bool
	switch c := client.(type) { // by methods, so that a type that embeds a client counts as one
	case clusterClient:
		d := routeCluster(client, c).driver()
		d.Announced = true
		return d
	case ringClient:
		return routeRing(client, c).driver()
	case serverClient:
		only = newNode(client, c)
		announced = c.Options().Addr == failoverAddr
	default:
		only = newOpaqueNode(client)
	}
	_, single := client.(*redis.Client)
	return driver.Driver{Node: func(string) driver.Node { return only }, Sharded: !single, Announced: announced}
}

// GetContext returns an error. Use the client for commands of your own.
func (p *Pool) GetContext(context.Context) (redigo.Conn, error) {
	return nil, fmt.Errorf("goredis: %w", driver.ErrNoConnections)
}
