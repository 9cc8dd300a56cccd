// Package refusals is the refusal cache. It keeps the latest refusal of each
// subject for up to a second, by this host's clock.
//
// Its tests are in internal/apitest (cache_test.go).
package refusals

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"
)

const maxAge = time.Second

// Subjects share the counts of changes, so one subject's change can keep another's refusal
// out of the cache. More counts make that rarer, and take more memory.
const countsPerSubject, fewestCounts, mostCounts = 16, 128, 4096

// A Cache holds refusals of type R. It is safe for concurrent use.
type Cache[R any] struct {
	size int
	seed maphash.Seed

	mu      sync.RWMutex
	entries map[string]*entry[R]
	// changes counts the calls of Forget, by the subject's hash. If a count grows
	// while a refusal is on its way from the store, that refusal may be out of date.
	changes []uint32
}

type entry[R any] struct {
	refusal  R
	cost     int64
	received time.Time
	life     time.Duration // from received
}

// New returns a cache for up to size subjects.
func New[R any](size int) *Cache[R] {
	counts := max(min(size, mostCounts/countsPerSubject)*countsPerSubject, fewestCounts)
	return &Cache[R]{size: size, seed: maphash.MakeSeed(), entries: map[string]*entry[R]{}, changes: make([]uint32, counts)}
}

// Get returns the subject's refusal at the same cost, and its age. Other callers
// get the same refusal, so do not change it.
func (c *Cache[R]) Get(subject string, cost int64) (refusal R, age time.Duration, found bool) {
	c.mu.RLock()
	e := c.entries[subject]
	c.mu.RUnlock()
	if e == nil || e.cost != cost {
		return refusal, 0, false
	}
	age = time.Since(e.received)
	return e.refusal, age, age < e.life
}

// A Miss is a call that goes to the store.
type Miss struct {
	subject string
	cost    int64
	at      time.Time
	changes uint32
}

// Miss notes that a call is about to ask the store. If that refuses, give the Miss to Keep.
func (c *Cache[R]) Miss(subject string, cost int64) Miss {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return Miss{subject: subject, cost: cost, at: time.Now(), changes: *c.changesOf(subject)}
}

// Keep adds the refusal that the store gave after a miss, unless the subject has
// changed since. Its expiry counts from the miss, and its age from now. So it
// neither refuses for too long nor invites a retry too soon.
func (c *Cache[R]) Keep(miss Miss, refusal R, wait time.Duration) {
	now := time.Now()
	expires := miss.at.Add(min(wait-time.Millisecond, maxAge))
	e := &entry[R]{refusal: refusal, cost: miss.cost, received: now, life: expires.Sub(now)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if miss.changes != *c.changesOf(miss.subject) {
		return
	}
	if len(c.entries) >= c.size && c.entries[miss.subject] == nil {
		c.evictOne()
	}
	c.entries[strings.Clone(miss.subject)] = e // the subject may be a slice of a whole request
}

// Has reports whether the cache holds any refusal of the subject.
func (c *Cache[R]) Has(subject string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[subject] != nil
}

// Forget drops the subject's refusal, and any that is on its way from the store.
func (c *Cache[R]) Forget(subject string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, subject)
	*c.changesOf(subject)++
}

func (c *Cache[R]) changesOf(subject string) *uint32 {
	return &c.changes[maphash.String(c.seed, subject)%uint64(len(c.changes))]
}

// evictOne drops a random entry.
func (c *Cache[R]) evictOne() {
	for subject := range c.entries {
		delete(c.entries, subject)
		return
	}
}
