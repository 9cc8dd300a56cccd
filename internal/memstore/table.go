package memstore

import (
	"container/heap"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/limiter/limiter/internal/store"
)

// An entry is one key: a counter or a code.
type entry struct {
	key     *store.Key
	subject string
	id      int64 // random, so that a receipt can tell this entry from a later one of its key
	expires int64
	count   int64 // of a fixed window
	value   any   // of any other key: see valueOf

	hash  uint64
	next  *entry // with the same hash
	index int    // in the expiry heap
}

func (e *entry) is(key *store.Key, subject string) bool {
	return e.subject == subject && (e.key == key || *e.key == *key)
}

// valueOf returns the entry's value, which starts as the zero T. A key's name
// determines its algorithm, and so its T.
func valueOf[T any](e *entry) *T {
	if e.value == nil {
		e.value = new(T)
	}
	return e.value.(*T)
}

// A table finds entries by key, and in order of expiry. Both indexes grow and
// shrink in small pieces, so that no call stalls however many keys there are.
// All methods but sweep need the lock.
type table struct {
	mu       sync.Mutex
	entries  map[uint64]*entry
	peak     int // the most entries that the map has had
	byExpiry expiryHeap
	keys     *atomic.Int64 // the store's count
	due      atomic.Int64  // the first expiry, to read without the lock
}

func (t *table) unlock() {
	due := int64(store.Forever)
	if t.byExpiry.Len() > 0 {
		due = t.byExpiry.at(0).expires
	}
	if t.due.Load() != due {
		t.due.Store(due)
	}
	t.mu.Unlock()
}

// find returns the live entry of a key, or nil.
func (t *table) find(key *store.Key, subject string, hash uint64, now int64) *entry {
	e := t.entries[hash]
	for e != nil && !e.is(key, subject) {
		e = e.next
	}
	if e != nil && e.expires <= now {
		t.delete(e)
		return nil
	}
	return e
}

func (t *table) insert(key *store.Key, subject string, hash uint64, expires int64) *entry {
	if t.entries == nil {
		t.entries = map[uint64]*entry{}
	}
	// The subject may be a slice of a whole request.
	e := &entry{key: key, subject: strings.Clone(subject), id: newMark(), expires: expires, hash: hash, next: t.entries[hash]}
	t.entries[hash] = e
	t.peak = max(t.peak, len(t.entries))
	t.byExpiry.Push(e)
	heap.Fix(&t.byExpiry, e.index)
	return e
}

func (t *table) setExpiry(e *entry, expires int64) {
	e.expires, t.byExpiry.at(e.index).expires = expires, expires
	heap.Fix(&t.byExpiry, e.index)
}

// delete removes e, unless it is nil.
func (t *table) delete(e *entry) {
	if e == nil {
		return
	}
	t.keys.Add(-1)
	heap.Remove(&t.byExpiry, e.index)
	first := t.entries[e.hash]
	link := &first
	for *link != e {
		link = &(*link).next
	}
	*link = e.next
	if first != nil {
		t.entries[e.hash] = first
		return
	}
	delete(t.entries, e.hash)
	if len(t.entries) < t.peak/8 { // a Go map never gives its memory back
		t.entries = maps.Collect(maps.All(t.entries))
		t.peak = len(t.entries)
	}
}

// sweep deletes up to most expired entries, and reports whether there were any.
func (t *table) sweep(now int64, most int) bool {
	if t.due.Load() > now {
		return false
	}
	t.mu.Lock()
	defer t.unlock()
	for ; most > 0 && t.byExpiry.Len() > 0 && t.byExpiry.at(0).expires <= now; most-- {
		t.delete(t.byExpiry.at(0).entry)
	}
	return true
}

// An expiryHeap is a [heap.Interface] with the next entry to expire on top.
type expiryHeap struct {
	pages []*[pageSize]heapItem
	size  int
}

const pageSize = 64

// A heapItem repeats the expiry, so that comparing two reads no entry.
type heapItem struct {
	expires int64
	entry   *entry
}

func (h *expiryHeap) at(i int) *heapItem { return &h.pages[i/pageSize][i%pageSize] }
func (h *expiryHeap) Len() int           { return h.size }
func (h *expiryHeap) Less(i, k int) bool { return h.at(i).expires < h.at(k).expires }

func (h *expiryHeap) Swap(i, k int) {
	a, b := h.at(i), h.at(k)
	*a, *b = *b, *a
	a.entry.index, b.entry.index = i, k
}

func (h *expiryHeap) Push(x any) {
	if h.size == len(h.pages)*pageSize {
		h.pages = append(h.pages, new([pageSize]heapItem))
	}
	e := x.(*entry)
	e.index = h.size
	*h.at(e.index) = heapItem{e.expires, e}
	h.size++
}

func (h *expiryHeap) Pop() any {
	h.size--
	e := h.at(h.size).entry
	*h.at(h.size) = heapItem{}
	if last := len(h.pages) - 1; h.size < (last-1)*pageSize { // one empty page is kept
		h.pages[last] = nil
		h.pages = h.pages[:last]
	}
	return e
}
