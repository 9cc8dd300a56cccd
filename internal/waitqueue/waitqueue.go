// Package waitqueue serves the callers who wait for the same quota in order of
// arrival. Only the first in a queue polls the store. When it is admitted, as
// many of the next as fit ask together.
//
// Serving a waiter takes a time that is logarithmic in the length of its queue.
package waitqueue

import (
	"sync"
	"time"
)

// A Set holds a queue for each key that has waiters. R is the type of a refusal.
// The zero Set is ready to use, and safe for concurrent use.
type Set[R any] struct {
	mu      sync.Mutex
	queues  map[string]*queue[R]
	tickets uint64
}

type state int

const (
	outside state = iota // has found nobody waiting and has not been refused yet, or has been dismissed
	queued               // waits for its turn
	asking               // is asking the store
	polling              // is first, and waits for its own timer
)

// A Waiter is one caller. Only that caller may use its methods.
type Waiter[R any] struct {
	set      *Set[R]
	key      string
	needs    []int64
	deadline time.Time
	ticket   uint64
	wake     chan struct{}

	// Guarded by the set's mutex.
	state   state
	asked   uint64 // the last ticket given out when it began to ask
	tooLate *R     // a refusal of the first waiter that outlasts this one's deadline

	byTicket, byDeadline place[R] // in the queue's heaps
}

// Arrive returns a new waiter, who must call Leave. It needs an amount of each
// resource. If others are already waiting it is queued behind them, and must not
// ask before its Turn.
func (s *Set[R]) Arrive(key string, needs []int64, deadline time.Time) (w *Waiter[R], behindOthers bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickets++
	w = &Waiter[R]{set: s, key: key, needs: needs, deadline: deadline, ticket: s.tickets, asked: s.tickets, wake: make(chan struct{}, 1)}
	w.byTicket.waiter, w.byDeadline.waiter = w, w
	q := s.queues[key]
	if q == nil || q.allFit {
		return w, false
	}
	q.setState(w, queued)
	if w.Misses(q.opens) { // it may give up only on a fresh answer
		q.hurry()
	}
	return w, true
}

// Misses reports whether t is too late for the waiter.
func (w *Waiter[R]) Misses(t time.Time) bool { return !w.deadline.IsZero() && !t.Before(w.deadline) }

// Woken signals that the waiter should call Turn.
func (w *Waiter[R]) Woken() <-chan struct{} { return w.wake }

// Turn reports whether the waiter may ask the store now, or else whether it
// should give up. Call it when the waiter is woken, or its timer has fired.
func (w *Waiter[R]) Turn() (ask bool, tooLate *R) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	q := w.set.queues[w.key]
	switch {
	case w.tooLate != nil:
		return false, w.tooLate
	case w.state == polling && q.first() == w:
		q.setState(w, asking)
	case w.state == polling: // one who arrived earlier has been refused since
		q.setState(w, queued)
		q.advance()
	}
	w.asked = w.set.tickets
	return w.state == asking, nil
}

// Refused records that the waiter cannot be admitted before opens, and reports
// whether it is first. The first must set a timer, and ask again.
func (w *Waiter[R]) Refused(refusal *R, opens time.Time) (first bool) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	q := w.set.open(w.key)
	q.allFit = false
	q.setState(w, queued)
	if q.first() != w {
		if w.Misses(q.opens) {
			q.hurry()
		}
		q.advance()
		return false
	}
	q.setState(w, polling)
	q.opens, q.refusal = opens, refusal
	q.room = nil
	q.dismissLate(w.asked)
	return true
}

// open returns the key's queue, which it may have to make. It needs s.mu.
func (s *Set[R]) open(key string) *queue[R] {
	if s.queues == nil {
		s.queues = map[string]*queue[R]{}
	}
	if s.queues[key] == nil {
		s.queues[key] = newQueue[R]()
	}
	return s.queues[key]
}

// Hurry has the first waiter ask again at once.
func (w *Waiter[R]) Hurry() {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	if w.state != outside { // it may have been dismissed
		w.set.queues[w.key].hurry()
	}
}

// Leave takes the waiter out of its queue. If it was admitted, room is what it saw left of each
// resource, and otherwise nil. Those who cannot wait for the next answer are dismissed: under
// overload they are at the front, and their turns would be wasted.
//
// It returns the latest refusal of a first waiter, or nil if it was in no queue.
func (w *Waiter[R]) Leave(room []int64, nextAnswer time.Time) *R {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	if w.state == outside {
		return w.tooLate
	}
	q := w.set.queues[w.key]
	q.setState(w, outside)
	for late := q.deadlines.top(); late != nil && late.Misses(nextAnswer); late = q.deadlines.top() {
		q.dismiss(late)
	}
	if q.first() == nil {
		delete(w.set.queues, w.key)
		return q.refusal
	}
	if q.room == nil {
		q.room = room
	}
	for i := range room {
		q.room[i] = min(q.room[i], room[i])
	}
	q.advance()
	return q.refusal
}

func (w *Waiter[R]) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
