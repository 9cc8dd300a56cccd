package engine

import (
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/prefetch"
	"github.com/limiter/limiter/internal/redisstore"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/waitqueue"
)

// A Backend is what all the limiters on one pool share.
type Backend struct {
	pool redigo.Pool
	// store is no pointer, so that the timer of an allotment keeps the backend alive.
	// A limiter that is made later then knows of that allotment.
	store    prefetch.Store
	fallback func() store.Store // made for the first limiter that has a share
	waiters  waitqueue.Set[Decision]
}

func newBackend(pool redigo.Pool) (*Backend, error) {
	s, err := storeOf(pool)
	if err != nil {
		return nil, err
	}
	b := &Backend{pool: pool, store: prefetch.Store{Behind: s}}
	b.fallback = sync.OnceValue(func() store.Store { return newFallbackStore(b) })
	return b, nil
}

// storeOf returns the store that pool brings, or else a new one on its Redis.
func storeOf(pool redigo.Pool) (store.Store, error) {
	if s, err := store.Of(pool); s != nil || err != nil {
		return s, err
	}
	d := redigo.DriverOf(pool)
	if d.Err != nil {
		return nil, d.Err
	}
	return redisstore.New(d), nil
}

// backends finds the backend of a pool by the pool's hash. It keeps neither alive:
// limiters do, and so does a fallback store that has keys.
var backends = struct {
	sync.Mutex
	seed   maphash.Seed
	byHash map[uint64][]weak.Pointer[Backend]
}{seed: maphash.MakeSeed(), byHash: map[uint64][]weak.Pointer[Backend]{}}

// BackendOf returns the one backend of all pools that are == to pool, which is not nil.
func BackendOf(pool redigo.Pool) (*Backend, error) {
	if !reflect.ValueOf(pool).Comparable() { // it holds a slice or function, so it equals no other
		return newBackend(pool)
	}
	hash := maphash.Comparable(backends.seed, pool)
	backends.Lock()
	defer backends.Unlock()
	for _, ref := range backends.byHash[hash] {
		if b := ref.Value(); b != nil && b.pool == pool {
			return b, nil
		}
	}
	b, err := newBackend(pool)
	if err != nil {
		return nil, err
	}
	backends.byHash[hash] = append(backends.byHash[hash], weak.Make(b))
	runtime.AddCleanup(b, forgetFreedBackends, hash)
	return b, nil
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
