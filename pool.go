package limiter

import (
	"context"
	"errors"
	"net"
	neturl "net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/transport"
)

// A Pool hands out connections to Redis. A [*redis.Pool] is one, whatever its
// settings. A busy limiter holds two of its connections, and an idle one none.
// For [AllowAll], pools are the same if they are ==, so use a pointer.
type Pool interface {
	GetContext(ctx context.Context) (redis.Conn, error)
}

// NewPool returns a pool for a URL of the form
//
//	redis://[[user]:password@]host[:port][/database]
//
// or rediss:// for TLS. The scheme alone decides on TLS: [redis.DialUseTLS] has
// no effect. NewPool does not connect.
//
// The pool opens up to 128 connections, waits when they are all in use, and
// checks one that has been idle for a second. Its connect, read and write
// timeouts are 5 seconds, unless opts set others.
func NewPool(url string, opts ...redis.DialOption) (*redis.Pool, error) {
	url, err := checkURL(url)
	if err != nil {
		return nil, err
	}
	const timeout = 5 * time.Second
	// Clipped, because redigo appends to it in concurrent dials.
	opts = slices.Clip(append([]redis.DialOption{
		redis.DialConnectTimeout(timeout), redis.DialTLSHandshakeTimeout(timeout),
		redis.DialReadTimeout(timeout), redis.DialWriteTimeout(timeout),
	}, opts...))
	return &redis.Pool{
		MaxActive: 128, MaxIdle: 32, Wait: true, IdleTimeout: 4 * time.Minute,
		DialContext: func(ctx context.Context) (redis.Conn, error) {
			return redis.DialURLContext(ctx, url, opts...)
		},
		TestOnBorrowContext: transport.CheckIdle,
	}, nil
}

// checkURL finds what a dial would object to, since redigo's errors quote the
// password, and returns the URL with a port.
func checkURL(raw string) (string, error) {
	u, err := neturl.Parse(strings.TrimSpace(raw))
	if err != nil || u.Fragment != "" {
		return "", errors.New("limiter: the Redis URL is malformed; special characters in a password must be percent-encoded")
	}
	if !slices.Contains([]string{"redis", "rediss", "valkey", "valkeys"}, u.Scheme) || u.Opaque != "" {
		return "", errors.New("limiter: the Redis URL must begin with redis:// or rediss://")
	}
	if u.Path = strings.TrimSuffix(u.Path, "/"); u.Path != "" {
		if _, err := strconv.ParseUint(u.Path[1:], 10, 31); err != nil {
			return "", errors.New("limiter: the Redis URL's path must be a database number")
		}
	}
	if u.RawQuery != "" {
		return "", errors.New("limiter: the Redis URL must have no query; use the path for a database, and dial options for the rest")
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), "6379")
	}
	return u.String(), nil
}

// Sharded says that pool leads to a sharding proxy, so that each script call
// must keep to one subject. Proxies such as twemproxy and Envoy send a script
// to the shard of its first key without checking the rest, which would count
// in the wrong place. A server that answers with a cross-slot error needs no
// such mark, and neither does package cluster.
func Sharded(pool Pool) Pool {
	if isNil(pool) {
		return nil
	}
	return transport.Proxy(pool)
}
