// Package memory keeps limits and verification codes in the memory of one
// process. It needs no Redis, no socket and no goroutine, and so it works under
// [testing/synctest]. Its results are those that Redis gives, field for field.
//
// Use it in tests, and in a program that runs as a single instance. Nothing is
// shared with other processes, and everything is forgotten when this one ends.
package memory

// The tests of this package are in internal/apitest (memory_test.go) and internal/storetest.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/memstore"
	"github.com/limiter/limiter/internal/store"
)

// A Pool is a [limiter.Pool] for limiters and codes. It is safe for concurrent
// use, and there is nothing to close. Expired keys are freed as calls come.
//
// Its clock is the host's date. If that steps back, every wait grows by the step.
//
// Limiters find the counters through the Pool itself, so a wrapper must embed
// the *Pool.
type Pool struct{ provider }

type provider = store.Provider

var _ limiter.Pool = (*Pool)(nil)

// An Option configures [NewPool]. [limiter.New] and [limiter.NewCodes] report a bad one.
type Option func(*options)

type options struct {
	clock   func() time.Time
	maxKeys int
}

// WithClock sets the pool's clock, which plays the part of Redis's. The default
// is [time.Now]. The function must be safe for concurrent use, and must not use
// the pool. Wait, Hold, the refusal cache and prefetching follow this host's clock.
// A hold, a repeated update and the refund of prefetched units call the function on
// a goroutine of their own, where a panic ends the process.
func WithClock(now func() time.Time) Option { return func(o *options) { o.clock = now } }

// WithMaxKeys sets how many live keys the pool holds. The default is 1,000,000.
// A key is one counter or code of one subject, as in Redis.
//
// A full pool never evicts a live key. A call that needs another key gets
// [limiter.ErrUnavailable], changes nothing, and does not fail open.
func WithMaxKeys(n int) Option { return func(o *options) { o.maxKeys = n } }

// NewPool returns an empty pool.
func NewPool(opts ...Option) *Pool { return &Pool{store.Provide(newStore(opts))} }

func newStore(opts []Option) (store.Store, error) {
	o := options{clock: time.Now, maxKeys: memstore.DefaultMaxKeys}
	for i, opt := range opts {
		if opt == nil {
			return nil, fmt.Errorf("memory: option %d is nil", i+1)
		}
		opt(&o)
	}
	switch {
	case o.clock == nil:
		return nil, errors.New("memory: WithClock: the function is nil")
	case o.maxKeys < 1:
		return nil, fmt.Errorf("memory: WithMaxKeys: n must be at least 1, not %d", o.maxKeys)
	}
	return memstore.New(o.clock, o.maxKeys), nil
}

// GetContext returns an error, because there is no Redis to connect to. Limiters never call it.
func (*Pool) GetContext(context.Context) (redis.Conn, error) {
	return nil, fmt.Errorf("memory: make the pool with NewPool, and embed it in any wrapper: %w", driver.ErrNoConnections)
}
