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

// pendingUpdates is the queue of the parts that a pool repeats. Shards take turns, so that one that
// stays down holds up no other. It runs no goroutine between its attempts.
type pendingUpdates struct {
	mu          sync.Mutex
	byShard     map[string]*shardQueue
	turns       list.List // of *shardQueue; the first has the turn
	count       int       // of the parts that have been added, and not removed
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
func (q *pendingUpdates) add(p *part) bool {
	shard := p.backend().shardOf(p.changes[0])
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.count == maxPending {
		return false
	}
	q.count++
	if newQueue := q.push(p, shard); newQueue != nil {
		q.turns.PushFront(newQueue)
	}
	return true
}

// remove notes that a part needs no more attempts. If it is waiting, it stays until its turn.
func (q *pendingUpdates) remove() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count--
	if q.count == 0 {
		q.closedSince = time.Time{}
	}
}

// push adds a part to its shard's queue. If that is new, it returns it, to be given a turn. It needs q.mu.
func (q *pendingUpdates) push(p *part, shard string) (newQueue *shardQueue) {
	q.scheduleRound()
	if waiting := q.byShard[shard]; waiting != nil {
		waiting.parts = append(waiting.parts, p)
		return nil
	}
	if q.byShard == nil {
		q.byShard = map[string]*shardQueue{}
	}
	q.byShard[shard] = &shardQueue{shard, []*part{p}}
	return q.byShard[shard]
}

// pop removes the next part of the shard that has the turn. It needs q.mu.
func (q *pendingUpdates) pop() *part {
	turn := q.turns.Front()
	waiting := turn.Value.(*shardQueue)
	p := waiting.parts[0]
	waiting.parts[0] = nil
	waiting.parts = waiting.parts[1:]
	if len(waiting.parts) > 0 {
		q.turns.MoveToBack(turn)
		return p
	}
	q.turns.Remove(turn)
	delete(q.byShard, waiting.shard)
	if len(q.byShard) == 0 {
		q.byShard = nil // a Go map never gives its memory back
	}
	return p
}

// scheduleRound needs q.mu.
func (q *pendingUpdates) scheduleRound() {
	if !q.roundIsDue {
		q.roundIsDue = true
		time.AfterFunc(repeatEvery, q.round)
	}
}

func (q *pendingUpdates) round() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.roundIsDue = false
	q.start(repeatsInRound)
	if q.turns.Len() > 0 {
		q.scheduleRound()
	}
}

// start starts up to n attempts. It needs q.mu.
func (q *pendingUpdates) start(n int) {
	for ; n > 0 && q.turns.Len() > 0; n-- {
		q.running++
		go q.run(q.pop())
	}
}

func (q *pendingUpdates) run(p *part) {
	again := p.repeat()
	shard := p.backend().shardOf(p.changes[0]) // it may have moved
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running--
	if !again {
		q.start(min(2, mostAtOnce-q.running))
	} else if newQueue := q.push(p, shard); newQueue != nil {
		q.turns.PushBack(newQueue)
	}
}

// staysClosed takes the result of an attempt, and reports whether the pool is closed for good.
func (q *pendingUpdates) staysClosed(err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !errors.Is(err, driver.ErrClosed) {
		q.closedSince = time.Time{}
		return false
	}
	if q.closedSince.IsZero() {
		q.closedSince = time.Now()
	}
	return time.Since(q.closedSince) >= closedFor
}

func (q *pendingUpdates) noteLoss(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.losses++
	q.lastLoss = err
}

func (q *pendingUpdates) lossCount() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.losses
}

// lossesAfter returns an error if more than so many parts have been given up.
func (q *pendingUpdates) lossesAfter(count int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.losses == count {
		return nil
	}
	return fmt.Errorf("%w (updates given up during Flush: %d)", q.lastLoss, q.losses-count)
}
