package engine

import (
	"context"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/memstore"
	"github.com/limiter/limiter/internal/store"
)

// sweepEvery is the shortest time between two sweeps.
const sweepEvery = time.Second

// A fallbackStore holds the shares of all the limiters on a pool. It gets no calls
// once Redis is back, so a timer frees its expired keys.
//
// That timer is set for as long as there are keys, and keeps the backend alive. So
// the counters outlast a limiter that is made for one call, and a pool that is
// dropped is freed once they have expired.
type fallbackStore struct {
	*memstore.Store
	backend *Backend

	mu    sync.Mutex
	timer *time.Timer
	due   time.Time // when the timer fires; zero if it is not set
}

func newFallbackStore(b *Backend) *fallbackStore {
	return &fallbackStore{Store: memstore.New(time.Now, memstore.DefaultMaxKeys), backend: b}
}

// Apply implements [store.Store].
func (s *fallbackStore) Apply(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	err := s.Store.Apply(ctx, tx, out)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleSweep()
	return err
}

func (s *fallbackStore) sweep() {
	s.Sweep()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = time.Time{}
	s.scheduleSweep()
}

// scheduleSweep makes sure that a sweep follows soon after the next expiry. It needs s.mu.
func (s *fallbackStore) scheduleSweep() {
	expiry, hasKeys := s.NextExpiry()
	if !hasKeys {
		s.stopTimer()
		return
	}
	wait := max(time.Until(expiry), sweepEvery)
	timerIsSoonEnough := !s.due.IsZero() && time.Until(s.due) <= wait+sweepEvery
	if timerIsSoonEnough {
		return
	}
	s.due = time.Now().Add(wait)
	if s.timer == nil {
		s.timer = time.AfterFunc(wait, s.sweep)
	} else {
		s.timer.Reset(wait)
	}
}

func (s *fallbackStore) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.due = time.Time{}
}
