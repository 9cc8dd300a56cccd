package engine

import (
	"context"
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/prefetch"
	"github.com/limiter/limiter/internal/redisstore"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/waitqueue"
)

// A Backend is what all the limiters on one pool share. Whatever is done for it in
// the background keeps it alive, so that Flush and a limiter that is made later find it.
type Backend struct {
	pool     redigo.Pool
	store    prefetch.Store
	redis    *redisstore.Store  // the store behind that one; nil if the pool brings its own
	fallback func() store.Store // made for the first limiter that has a share
	waiters  waitqueue.Set[Decision]
	pending  pendingUpdates
	work     unfinishedWork

	waitersRoundTrip atomic.Int64 // a time.Duration
}

func newBackend(pool redigo.Pool) (*Backend, error) {
	b := &Backend{pool: pool}
	if err := b.openStore(); err != nil {
		return nil, err
	}
	b.store.StartRefund = b.refundAllotment
	b.fallback = sync.OnceValue(func() store.Store { return newFallbackStore(b) })
	return b, nil
}

// openStore takes the store that the pool brings, or else makes one on its Redis.
func (b *Backend) openStore() (err error) {
	b.store.Behind, err = store.Of(b.pool)
	if b.store.Behind != nil || err != nil {
		return err
	}
	d := redigo.DriverOf(b.pool)
	if d.Err != nil {
		return d.Err
	}
	b.redis = redisstore.New(d, b)
	b.store.Behind = b.redis
	return nil
}

// refundAllotment is [prefetch.Store.StartRefund]. The refund passes by that store, where it would end the next allotment.
func (b *Backend) refundAllotment(refund store.Check, owner uint64, timeout time.Duration, tried func()) {
	direct := &Limiter{Config: Config{Backend: b, Owner: owner, Scope: refund.Key.Scope, Timeout: timeout}, store: b.store.Behind}
	c := &change{Request: Request{Limiter: direct, Stored: refund.Subject}, checks: []store.Check{refund}}
	startRefund(context.Background(), direct, []*change{c}, tried)
}

// shardOf names the shard of a change's keys.
func (b *Backend) shardOf(c *change) string {
	if b.redis == nil {
		return ""
	}
	return b.redis.Shard(c.hashTag())
}

// backends finds the backend of a pool by the pool's hash. It keeps neither alive:
// limiters do, and so does a fallback store that has keys.
var backends = struct {
	sync.Mutex
	seed   maphash.Seed
	byHash map[uint64][]weak.Pointer[Backend]
}{seed: maphash.MakeSeed(), byHash: map[uint64][]weak.Pointer[Backend]{}}

// IsComparable is false for a pool that holds a slice or a function, and so equals no other.
func IsComparable(pool redigo.Pool) bool { return reflect.ValueOf(pool).Comparable() }

// BackendOf returns the one backend of all pools that are == to pool, which is not nil.
func BackendOf(pool redigo.Pool) (*Backend, error) {
	if !IsComparable(pool) {
		return newBackend(pool)
	}
	hash := maphash.Comparable(backends.seed, pool)
	backends.Lock()
	defer backends.Unlock()
	if b := findBackend(pool, hash); b != nil {
		return b, nil
	}
	b, err := newBackend(pool)
	if err != nil {
		return nil, err
	}
	backends.byHash[hash] = append(backends.byHash[hash], weak.Make(b))
	runtime.AddCleanup(b, forgetFreedBackends, hash)
	return b, nil
}

// ExistingBackend returns the backend of a pool that IsComparable, or nil if it has none.
func ExistingBackend(pool redigo.Pool) *Backend {
	backends.Lock()
	defer backends.Unlock()
	return findBackend(pool, maphash.Comparable(backends.seed, pool))
}

// findBackend needs the lock.
func findBackend(pool redigo.Pool, hash uint64) *Backend {
	for _, ref := range backends.byHash[hash] {
		if b := ref.Value(); b != nil && b.pool == pool {
			return b
		}
	}
	return nil
}

func forgetFreedBackends(hash uint64) {
	backends.Lock()
	defer backends.Unlock()
	live := slices.DeleteFunc(backends.byHash[hash], func(ref weak.Pointer[Backend]) bool { return ref.Value() == nil })
	if len(live) == 0 {
		delete(backends.byHash, hash)
	} else {
		backends.byHash[hash] = live
	}
}
