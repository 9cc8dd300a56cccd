// Package redigo is the driver for pools of redigo connections.
package redigo

import (
	"context"
	"errors"
	"strings"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

// A Pool hands out connections.
type Pool interface {
	GetContext(ctx context.Context) (redis.Conn, error)
}

// DriverOf returns the driver that pool brings in a [driver.Carrier], or else
// one that works through its GetContext.
func DriverOf(pool Pool) driver.Driver {
	if p, ok := pool.(sharded); ok {
		d := DriverOf(p.Pool)
		d.Sharded, d.Proxy = true, true
		return d
	}
	if d := driver.Carried(pool); d != nil {
		return *d
	}
	_, announced := pool.(wrapping)
	return driver.Driver{Node: func(string) driver.Node { return node{pool} }, Announced: announced, ClientError: clientError}
}

// Routed returns the driver of a Cluster. poolOf returns the pool of a node,
// without blocking. It is asked at each use, so a node's pool may be replaced.
func Routed(router driver.Router, poolOf func(node string) Pool) driver.Driver {
	return driver.Driver{
		Node:   func(name string) driver.Node { return node{routed{poolOf, name}} },
		Router: router, Sharded: true, Announced: true, ClientError: clientError,
	}
}

type routed struct {
	poolOf func(string) Pool
	name   string
}

func (r routed) GetContext(ctx context.Context) (redis.Conn, error) {
	return r.poolOf(r.name).GetContext(ctx)
}

func (r routed) redisPool() *redis.Pool { return redisPool(r.poolOf(r.name)) }

type sharded struct{ Pool }

// Sharded marks pool as leading to a sharding proxy. Equal pools give equal results.
func Sharded(pool Pool) Pool {
	if d := DriverOf(pool); d.Proxy || d.Router != nil {
		return pool
	}
	return sharded{pool}
}

// Unsharded returns the pool that Sharded has marked, or else pool itself.
func Unsharded(pool Pool) Pool {
	if p, ok := pool.(sharded); ok {
		return p.Pool
	}
	return pool
}

// A Wrapper is embedded in a pool whose GetContext borrows from the [*redis.Pool] of an
// announced address. It lets the driver read that pool's size, and probe through its Dial
// fields. It adds no exported method.
type Wrapper struct{ current func() *redis.Pool }

// Wrap returns a Wrapper. current must not block, and may return nil. During an
// outage, probes call it in place of GetContext.
func Wrap(current func() *redis.Pool) Wrapper { return Wrapper{current} }

func (w Wrapper) redisPool() *redis.Pool { return w.current() }

type wrapping interface{ redisPool() *redis.Pool }

// redisPool returns the *redis.Pool that pool is or wraps, or nil.
func redisPool(pool Pool) *redis.Pool {
	w, ok := pool.(wrapping)
	if !ok {
		p, _ := pool.(*redis.Pool)
		return p
	}
	// A wrapper around a nil pool panics here. So does its GetContext, and Borrow reports that.
	defer func() { _ = recover() }()
	return w.redisPool()
}

func clientError(reply driver.ReplyError) error { return redis.Error(reply) }

// Translate marks redigo's errors with what they mean to package driver.
func Translate(err error) error {
	if err == nil {
		return nil
	}
	if reply := redis.Error(""); errors.As(err, &reply) {
		return driver.Mark(err, driver.ReplyError(reply))
	}
	if errors.Is(err, redis.ErrPoolExhausted) {
		return driver.Mark(err, driver.ErrPoolFull)
	}
	if strings.Contains(err.Error(), "redigo: get on closed pool") { // redigo has no variable for it
		return driver.Mark(err, driver.ErrClosed)
	}
	return err
}
