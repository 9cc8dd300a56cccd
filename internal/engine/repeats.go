package engine

import (
	"container/list"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

const (
	// Every repeatEvery, a round starts up to repeatsInRound attempts. That bounds the
	// cost of an outage. There is no back-off, so that a slot is freed soon after it.
	repeatEvery    = 200 * time.Millisecond
	repeatsInRound = 64
	// Each attempt that ends its part starts two more, up to mostAtOnce. So the queue
	// empties quickly once Redis is back.
	mostAtOnce = 256

	maxPending = 100_000
	// Cluster and Sentinel pools close their inner pools, so a pool counts as closed only after closedFor.
	closedFor = time.Second
)

// repeats is the queue of a pool's pending updates. Shards take turns, so that one that
// stays down holds up no other. It runs no goroutine between its attempts.
type repeats struct {
	mu          sync.Mutex
	byShard     map[string]*shardQueue
	turns       list.List // of *shardQueue; the first has the turn
	pending     int       // the parts that have been added, and not removed
	running     int       // attempts
	roundIsDue  bool      // a timer is set
	closedSince time.Time // since when each attempt has found the pool closed; or zero

	losses   int // how many parts have been given up
	lastLoss error
}

// A shardQueue has the waiting parts of one shard, oldest attempt first. It is never empty.
type shardQueue struct {
	shard string
	parts []*part
}

// add has a part repeated until it needs no more attempts. It reports false if there is no
// room. A shard with nothing else pending gets the next turn, since it may well be serving.
func (r *repeats) add(p *part) bool {
	shard := p.backend().shardOf(p.changes[0])
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == maxPending {
		return false
	}
	r.pending++
	if newQueue := r.push(p, shard); newQueue != nil {
		r.turns.PushFront(newQueue)
	}
	return true
}

// remove notes that a part needs no more attempts. If it is waiting, it stays until its turn.
func (r *repeats) remove() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending--
	if r.pending == 0 {
		r.closedSince = time.Time{}
	}
}

// push adds a part to its shard's queue. If that is new, it returns it, to be given a turn. It needs r.mu.
func (r *repeats) push(p *part, shard string) (newQueue *shardQueue) {
	r.scheduleRound()
	if q := r.byShard[shard]; q != nil {
		q.parts = append(q.parts, p)
		return nil
	}
	if r.byShard == nil {
		r.byShard = map[string]*shardQueue{}
	}
	r.byShard[shard] = &shardQueue{shard, []*part{p}}
	return r.byShard[shard]
}

// pop removes the next part of the shard that has the turn. It needs r.mu.
func (r *repeats) pop() *part {
	turn := r.turns.Front()
	q := turn.Value.(*shardQueue)
	p := q.parts[0]
	q.parts[0] = nil
	q.parts = q.parts[1:]
	if len(q.parts) > 0 {
		r.turns.MoveToBack(turn)
		return p
	}
	r.turns.Remove(turn)
	delete(r.byShard, q.shard)
	if len(r.byShard) == 0 {
		r.byShard = nil // a Go map never gives its memory back
	}
	return p
}

// scheduleRound needs r.mu.
func (r *repeats) scheduleRound() {
	if !r.roundIsDue {
		r.roundIsDue = true
		time.AfterFunc(repeatEvery, r.round)
	}
}

func (r *repeats) round() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.roundIsDue = false
	r.start(repeatsInRound)
	if r.turns.Len() > 0 {
		r.scheduleRound()
	}
}

// start starts up to n attempts. It needs r.mu.
func (r *repeats) start(n int) {
	for ; n > 0 && r.turns.Len() > 0; n-- {
		r.running++
		go r.run(r.pop())
	}
}

func (r *repeats) run(p *part) {
	again := p.repeat()
	shard := p.backend().shardOf(p.changes[0]) // it may have moved
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	if !again {
		r.start(min(2, mostAtOnce-r.running))
	} else if newQueue := r.push(p, shard); newQueue != nil {
		r.turns.PushBack(newQueue)
	}
}

// staysClosed takes the result of an attempt, and reports whether the pool is closed for good.
func (r *repeats) staysClosed(err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !errors.Is(err, driver.ErrClosed) {
		r.closedSince = time.Time{}
		return false
	}
	if r.closedSince.IsZero() {
		r.closedSince = time.Now()
	}
	return time.Since(r.closedSince) >= closedFor
}

func (r *repeats) noteLoss(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losses++
	r.lastLoss = err
}

func (r *repeats) lossCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.losses
}

// lossesAfter returns an error if more than so many parts have been given up.
func (r *repeats) lossesAfter(count int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.losses == count {
		return nil
	}
	return fmt.Errorf("%w (updates given up during Flush: %d)", r.lastLoss, r.losses-count)
}
