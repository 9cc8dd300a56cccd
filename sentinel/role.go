package sentinel

import (
	"context"
	"fmt"
	"slices"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
)

// open returns a pool for the server at addr, which must be a master.
func (p *Pool) open(addr string) *redis.Pool {
	pool := redigo.OpenClosable(p.url, addr, p.opts)
	dial := pool.DialContext
	pool.DialContext = func(ctx context.Context) (redis.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		// Unlike ROLE, HELLO needs no permission. A server that refuses it passes.
		hello, _ := redis.Values(redis.DoContext(conn, ctx, "HELLO", 2))
		err = conn.Err()
		if slices.ContainsFunc(hello, isReplica) {
			err = driver.ErrReplica
			p.disprove(addr)
		}
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("connecting to %s: %w", addr, err)
		}
		return conn, nil
	}
	return pool
}

func isReplica(field any) bool {
	text, _ := redis.String(field, nil)
	return driver.IsReplicaRole(text)
}

// disprove sets aside the answers that name a replica, and follows another if there is one.
func (p *Pool) disprove(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watchers {
		if w.addr == addr {
			w.disproved = w.answer
		}
	}
	if p.adopted.addr == addr {
		p.adopted.epoch = 0
		p.follow()
	}
}
