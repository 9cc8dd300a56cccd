// Package waitqueue serves the callers who wait for the same quota in order of
// arrival. Only the first in a queue polls the store. When it is admitted, as
// many of the next as fit ask together.
package waitqueue

import (
	"cmp"
	"slices"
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

type queue[R any] struct {
	waiters []*Waiter[R] // by ticket
	asking  int          // how many of them are asking the store
	room    []int64      // the least room that those admitted lately have seen, or nil
	allFit  bool         // every waiter has its turn, and there was room for all
	opens   time.Time    // when the first was last told to ask again
}

type state int

const (
	outside state = iota // has not been refused yet, and found nobody waiting
	queued               // waits for its turn
	asking
	polling // is first, and waits for its own timer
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
}

// Arrive returns a new waiter, who must call Leave. It needs an amount of each
// resource. If others are already waiting it is queued behind them, and must not
// ask before its Turn.
func (s *Set[R]) Arrive(key string, needs []int64, deadline time.Time) (w *Waiter[R], behindOthers bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickets++
	w = &Waiter[R]{set: s, key: key, needs: needs, deadline: deadline, ticket: s.tickets, asked: s.tickets, wake: make(chan struct{}, 1)}
	q := s.queues[key]
	if q == nil || q.allFit {
		return w, false
	}
	w.state, q.waiters = queued, append(q.waiters, w)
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
	case w.state == polling && q.waiters[0] == w:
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
	s := w.set
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[w.key]
	if q == nil {
		if q = new(queue[R]); s.queues == nil {
			s.queues = map[string]*queue[R]{}
		}
		s.queues[w.key] = q
	}
	if q.allFit = false; w.state == outside {
		q.waiters = slices.Insert(q.waiters, q.place(w), w)
	}
	if q.waiters[0] != w {
		q.setState(w, queued)
		if q.waiters[0].state == polling && w.Misses(q.opens) {
			q.hurry()
		}
		q.advance()
		return false
	}

	q.setState(w, polling)
	q.opens, q.room = opens, nil
	for _, other := range q.waiters[1:] {
		switch {
		case other.state != queued || !other.Misses(opens):
		case other.ticket <= w.asked:
			other.tooLate = refusal
			other.signal()
		default:
			q.hurry()
		}
	}
	return true
}

// Hurry has the first waiter ask again at once.
func (w *Waiter[R]) Hurry() {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	w.set.queues[w.key].hurry()
}

// Leave takes the waiter out of its queue. If it was admitted, room is what it
// saw left of each resource, and otherwise nil.
func (w *Waiter[R]) Leave(room []int64) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	if w.state == outside {
		return
	}
	q := w.set.queues[w.key]
	q.setState(w, outside)
	i := q.place(w)
	if q.waiters = slices.Delete(q.waiters, i, i+1); len(q.waiters) == 0 {
		delete(w.set.queues, w.key)
		return
	}
	if q.room == nil {
		q.room = room
	}
	for i := range room {
		q.room[i] = min(q.room[i], room[i])
	}
	q.advance()
}

func (w *Waiter[R]) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// The methods below need the set's mutex.

func (q *queue[R]) place(w *Waiter[R]) int {
	i, _ := slices.BinarySearchFunc(q.waiters, w, func(a, b *Waiter[R]) int { return cmp.Compare(a.ticket, b.ticket) })
	return i
}

func (q *queue[R]) setState(w *Waiter[R], to state) {
	if w.state == asking {
		q.asking--
	}
	if w.state = to; to == asking {
		q.asking++
	}
}

func (q *queue[R]) hurry() {
	if first := q.waiters[0]; first.state == polling {
		first.signal()
	}
}

// advance gives the turn to the first waiter, and to as many more as fit in the
// room, unless somebody is asking or polling already.
func (q *queue[R]) advance() {
	if q.asking > 0 || q.waiters[0].state == polling {
		return
	}
	for i, w := range q.waiters {
		fits := q.room != nil
		for k := range q.room {
			q.room[k] -= w.needs[k]
			fits = fits && q.room[k] >= 0
		}
		if q.allFit = fits; !fits && i > 0 {
			break
		}
		q.setState(w, asking)
		w.signal()
	}
	q.room = nil
}
