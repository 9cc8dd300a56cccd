// Package memstore is the store in plain memory. It gives the results that
// redisstore gives: each algorithm's file mirrors the Lua file of the same name.
//
// Its tests are in internal/storetest, the suite of every store, and in internal/apitest.
package memstore

import (
	"context"
	"errors"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// DefaultMaxKeys is the size of a store unless it is given another.
const DefaultMaxKeys = 1_000_000

var errFull = errors.New("the memory store is full of live keys")

// A Store holds up to a number of keys. It runs no goroutine: each call frees a
// few expired keys.
type Store struct {
	clock   func() time.Time
	maxKeys int64
	// Keys are spread over the tables by their hash. Each table has its own lock.
	tables [64]table
	keys   atomic.Int64 // stored, or reserved by a transaction in progress
}

// New returns an empty store.
func New(clock func() time.Time, maxKeys int) *Store {
	s := &Store{clock: clock, maxKeys: int64(maxKeys)}
	for i := range s.tables {
		s.tables[i].keys = &s.keys
		s.tables[i].due.Store(store.Forever)
	}
	return s
}

// Sharded implements [store.Store].
func (s *Store) Sharded() bool { return false }

// A transaction is a store.Tx in progress.
type transaction struct {
	store    *Store
	now      int64
	checks   []check
	locked   uint64 // bit i is set for table i
	reserved int64  // room for keys that it has not created yet
	turn     uint   // picks the table to sweep afterwards; kept from one use to the next
}

var transactions = sync.Pool{New: func() any { return &transaction{turn: rand.Uint()} }}

// Apply implements [store.Store].
func (s *Store) Apply(_ context.Context, tx *store.Tx, out *store.Outcome) error {
	t := transactions.Get().(*transaction)
	t.store = s
	err := t.apply(tx, out)
	for freed := true; err != nil && freed; { // it is full, but perhaps of expired keys
		freed = s.sweepAll(t.now)
		err = t.apply(tx, out)
	}
	t.turn++
	s.tables[t.turn%uint(len(s.tables))].sweep(t.now, 2*len(tx.Checks)+sweepSize) // faster than calls can add keys
	t.store = nil
	transactions.Put(t)
	return err
}

// sweepSize is how many expired keys are freed from a table at a time.
const sweepSize = 8

// Sweep frees all the keys that have expired.
func (s *Store) Sweep() {
	now := s.clock().UnixMilli()
	for freed := true; freed; {
		freed = s.sweepAll(now)
	}
}

// NextExpiry returns when the first key expires. It reports false if there is no key.
func (s *Store) NextExpiry() (time.Time, bool) {
	first := int64(store.Forever)
	for i := range s.tables {
		first = min(first, s.tables[i].due.Load())
	}
	return time.UnixMilli(first), first != store.Forever
}

// sweepAll frees a few expired keys of each table, and reports whether it found any.
func (s *Store) sweepAll(now int64) (freed bool) {
	for i := range s.tables {
		freed = s.tables[i].sweep(now, sweepSize) || freed
	}
	return freed
}

func tableIndex(hash uint64) uint64 { return hash >> 58 }

func (t *transaction) table(hash uint64) *table { return &t.store.tables[tableIndex(hash)] }

func (t *transaction) apply(tx *store.Tx, out *store.Outcome) error {
	for i := range tx.Checks {
		c := &tx.Checks[i]
		t.checks = append(t.checks, check{Check: c, tx: t, hash: c.Key.Hash(c.Subject)})
		t.locked |= 1 << tableIndex(t.checks[i].hash)
	}
	if tx.Code != nil {
		t.locked |= 1 << tableIndex(tx.Code.Key.Hash(tx.Code.Subject))
	}
	for rest := t.locked; rest != 0; rest &= rest - 1 { // in order, so that no two transactions deadlock
		t.store.tables[bits.TrailingZeros64(rest)].mu.Lock()
	}
	defer t.end()

	t.now = t.store.clock().UnixMilli()
	*out = store.Outcome{Now: t.now, Stale: t.now < tx.From || t.now >= tx.To, Readings: out.Readings[:0]}
	if out.Stale {
		return nil
	}
	for i := range t.checks {
		t.checks[i].load()
	}
	if tx.Op == store.Update {
		return t.applyActions()
	}
	return t.testAndPay(tx, out)
}

func (t *transaction) end() {
	if t.reserved != 0 {
		t.store.keys.Add(-t.reserved)
	}
	for ; t.locked != 0; t.locked &= t.locked - 1 {
		t.store.tables[bits.TrailingZeros64(t.locked)].unlock()
	}
	clear(t.checks)
	t.checks = t.checks[:0]
	t.reserved = 0
}

// reserve takes room for extra keys, and for those of the checks that will be written.
func (t *transaction) reserve(extra int64, written func(*check) bool) error {
	t.reserved = extra
	for i := range t.checks {
		if c := &t.checks[i]; c.entry == nil && !c.SharesKey && !c.closed() && written(c) {
			t.reserved++
		}
	}
	if t.reserved > 0 && !t.store.takeRoom(t.reserved) {
		t.reserved = 0
		return errFull
	}
	return nil
}

// takeRoom counts more keys, and reports whether they fit.
func (s *Store) takeRoom(more int64) bool {
	for {
		keys := s.keys.Load()
		if keys+more > s.maxKeys {
			return false
		}
		if s.keys.CompareAndSwap(keys, keys+more) {
			return true
		}
	}
}

// insert creates a key in reserved room.
func (t *transaction) insert(key *store.Key, subject string, hash uint64, expires int64) *entry {
	t.reserved--
	return t.table(hash).insert(key, subject, hash, expires)
}
