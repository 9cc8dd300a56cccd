// Package refusals is the refusal cache. It keeps the latest refusal of each
// subject for up to a second, by this host's clock.
package refusals

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"
)

const maxAge = time.Second

// A Cache holds refusals of type R. It is safe for concurrent use.
type Cache[R any] struct {
	size int
	seed maphash.Seed

	mu      sync.RWMutex
	entries map[string]*entry[R]
	// changes counts the calls of Forget, by the subject's hash. If a count grows
	// while a refusal is on its way from the store, that refusal may be out of date.
	changes [4096]uint32
}

type entry[R any] struct {
	refusal  R
	cost     int64
	received time.Time
	expires  time.Time
}

// New returns a cache for up to size subjects.
func New[R any](size int) *Cache[R] {
	return &Cache[R]{size: size, seed: maphash.MakeSeed(), entries: map[string]*entry[R]{}}
}

// A Lookup is what the cache had for a call. After a miss, give it to Keep.
type Lookup[R any] struct {
	Found   bool
	Refusal R             // shared with other callers, so do not change it
	Age     time.Duration // of the refusal

	subject string
	cost    int64
	at      time.Time
	changes uint32
}

// Look looks for a refusal of the subject at the same cost.
func (c *Cache[R]) Look(subject string, cost int64) Lookup[R] {
	now := time.Now()
	c.mu.RLock()
	defer c.mu.RUnlock()
	e := c.entries[subject]
	if e != nil && e.cost == cost && now.Before(e.expires) {
		return Lookup[R]{Found: true, Refusal: e.refusal, Age: max(now.Sub(e.received), 0)}
	}
	return Lookup[R]{subject: subject, cost: cost, at: now, changes: *c.changesOf(subject)}
}

// Keep adds the refusal that the store gave after a miss, unless the subject has
// changed since. Its expiry counts from the miss, and its age from now. So it
// neither refuses for too long nor invites a retry too soon.
func (c *Cache[R]) Keep(miss Lookup[R], refusal R, wait time.Duration) {
	life := min(wait-time.Millisecond, maxAge)
	e := &entry[R]{refusal: refusal, cost: miss.cost, received: time.Now(), expires: miss.at.Add(life)}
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
