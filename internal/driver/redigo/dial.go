package redigo

import (
	"context"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/redisurl"
)

// Open returns a pool of connections to addr, which logs in as u says.
func Open(u redisurl.URL, addr string, opts []redis.DialOption) *redis.Pool {
	const timeout = 5 * time.Second
	opts = append([]redis.DialOption{
		redis.DialConnectTimeout(timeout), redis.DialTLSHandshakeTimeout(timeout),
		redis.DialReadTimeout(timeout), redis.DialWriteTimeout(timeout),
	}, opts...)
	return &redis.Pool{
		MaxActive: 128, MaxIdle: 32, Wait: true, IdleTimeout: 4 * time.Minute, TestOnBorrowContext: CheckIdle,
		DialContext: func(ctx context.Context) (redis.Conn, error) { return u.Dial(ctx, addr, opts...) },
	}
}

// OpenClosable is Open for a pool that is closed while in use. redigo sets a
// pool up at its first use, which races with Close, so this one has had it.
// That also fixes MaxActive, so it is not for a pool that an importer may adjust.
func OpenClosable(u redisurl.URL, addr string, opts []redis.DialOption) *redis.Pool {
	pool := Open(u, addr, opts)
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = pool.GetContext(ctx) // fails before it dials
	return pool
}
