package waitqueue

import "time"

// A queue is the waiters for one key. Its methods need the set's mutex.
type queue[R any] struct {
	// Each waiter is in one of these two heaps, in order of arrival.
	asking, sleeping waiterHeap[R]
	// deadlines has the queued waiters that have one.
	deadlines waiterHeap[R]

	room    []int64   // the least room that those admitted lately have seen, or nil
	allFit  bool      // every waiter has its turn, and there was room for all
	opens   time.Time // the earliest time at which the first can be admitted, by its last refusal
	refusal *R        // that refusal
}

func newQueue[R any]() *queue[R] {
	q := new(queue[R])
	q.asking.before = (*Waiter[R]).arrivedBefore
	q.sleeping.before = (*Waiter[R]).arrivedBefore
	q.deadlines.before = func(a, b *Waiter[R]) bool { return a.deadline.Before(b.deadline) }
	return q
}

func (w *Waiter[R]) arrivedBefore(other *Waiter[R]) bool { return w.ticket < other.ticket }

// first returns the waiter that arrived first, or nil if the queue is empty.
func (q *queue[R]) first() *Waiter[R] {
	asker, sleeper := q.asking.top(), q.sleeping.top()
	if asker == nil {
		return sleeper
	}
	if sleeper != nil && sleeper.arrivedBefore(asker) {
		return sleeper
	}
	return asker
}

// setState moves a waiter to the heaps of a state.
func (q *queue[R]) setState(w *Waiter[R], to state) {
	w.byTicket.leave()
	w.byDeadline.leave()
	w.state = to
	switch to {
	case asking:
		q.asking.add(&w.byTicket)
	case queued, polling:
		q.sleeping.add(&w.byTicket)
	}
	if to == queued && !w.deadline.IsZero() {
		q.deadlines.add(&w.byDeadline)
	}
}

// hurry wakes the first waiter, if it is waiting for its timer.
func (q *queue[R]) hurry() {
	if first := q.first(); first.state == polling {
		first.signal()
	}
}

// dismissLate gives the first waiter's refusal to those who cannot wait until
// q.opens. A waiter whose ticket is above asked arrived after the first had asked,
// and so needs a fresher answer.
func (q *queue[R]) dismissLate(asked uint64) {
	var newcomers []*Waiter[R]
	for w := q.deadlines.top(); w != nil && w.Misses(q.opens); w = q.deadlines.top() {
		w.byDeadline.leave()
		if w.ticket > asked {
			newcomers = append(newcomers, w)
			continue
		}
		q.dismiss(w)
	}
	for _, w := range newcomers {
		q.deadlines.add(&w.byDeadline)
		q.hurry()
	}
}

// dismiss has a queued waiter give up, with the latest refusal.
func (q *queue[R]) dismiss(w *Waiter[R]) {
	q.setState(w, outside)
	w.tooLate = q.refusal
	w.signal()
}

// advance gives the turn to the first waiter, and to as many more as fit in the
// room, unless somebody is asking or polling already.
func (q *queue[R]) advance() {
	first := q.first()
	if q.asking.Len() > 0 || first.state == polling {
		return
	}
	for w := first; w != nil; w = q.sleeping.top() {
		q.allFit = q.takeRoom(w)
		if !q.allFit && w != first {
			break
		}
		q.setState(w, asking)
		w.signal()
	}
	q.room = nil
}

// takeRoom takes the waiter's needs from the room, and reports whether they fit.
func (q *queue[R]) takeRoom(w *Waiter[R]) bool {
	fits := q.room != nil
	for i := range q.room {
		q.room[i] -= w.needs[i]
		fits = fits && q.room[i] >= 0
	}
	return fits
}
