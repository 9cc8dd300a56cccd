package limiter

import (
	"context"
	"fmt"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/redisurl"
	"github.com/limiter/limiter/internal/store"
)

// A Pool hands out connections to Redis. A [*redis.Pool] is one, whatever its
// settings. The limiters on a pool share a few of its connections while they are
// busy, and hold none while idle. Pools are the same if they are ==, so use a pointer.
//
// A connection must never send a command a second time by itself. Redis may
// have run it, and the call would be charged twice.
//
// Do not share a pool among [testing/synctest] bubbles. Its timers and channels belong
// to the first, and using them from another ends the process.
//
// A panic in the pool or in a connection becomes an error, which is no outage.
type Pool interface {
	GetContext(ctx context.Context) (redis.Conn, error)
}

// NewPool returns a pool for a URL of the form
//
//	redis://[[user]:password@]host[:port][/database]
//	unix://[[user]:password@]/path/to/socket[?db=database]
//
// or rediss:// for TLS; valkey:// and valkeys:// are the same. The scheme alone
// decides on TLS: [redis.DialUseTLS] has no effect. An empty host is localhost.
// NewPool does not connect, and its errors never quote the password.
//
// Query parameters that only tune another client, such as protocol or family,
// are ignored. One that is unknown, or would change security, is an error.
//
// The pool opens up to 128 connections, waits when they are all in use, and
// checks one that has been idle for a second. Its connect, read and write
// timeouts are 5 seconds, unless opts set others.
func NewPool(url string, opts ...redis.DialOption) (*redis.Pool, error) {
	u, err := redisurl.Parse(url, redisurl.RedisPort)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	return redigo.Open(u, u.Addr(), opts), nil
}

// Sharded says that pool leads to a sharding proxy, so that each script call must keep to one
// subject or shard key. Few programs need it: a pool finds twemproxy and Envoy by itself, because
// they refuse a script that has no keys. Sharded skips that question, and is for a proxy
// that accepts such a script, but sends each script to the shard of its first key.
func Sharded(pool Pool) Pool {
	if bounds.IsNil(pool) {
		return nil
	}
	if s, err := store.Of(pool); s != nil || err != nil { // it has no shards
		return pool
	}
	return redigo.Sharded(pool)
}
