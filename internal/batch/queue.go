package batch

import (
	"container/heap"
	"math/bits"
	"slices"
	"time"
)

const (
	// batchWeight keeps Redis busy for about a millisecond.
	batchWeight = 192
	// decisionsWeight is the part of a batch that updates leave to waiting decisions.
	decisionsWeight = batchWeight / 4
	// fairAfter is how long a call waits in order of arrival. Fair queuing costs
	// two maps and a heap, so it is kept for a queue that is really long.
	fairAfter = 10 * time.Millisecond
	// ownerTurn is the weight that an owner may send in one turn.
	ownerTurn = batchWeight / 4
)

// queues holds the calls that wait for a worker. Updates and decisions wait apart,
// so that a flood of one kind sheds none of the other.
type queues[J any] struct{ updates, decisions queue[J] }

func (qs *queues[J]) push(p *pending[J]) {
	if p.Update {
		qs.updates.push(p)
	} else {
		qs.decisions.push(p)
	}
}

func (qs *queues[J]) len() int { return qs.updates.len + qs.decisions.len }

// backlog reports whether more is queued than fits in one batch.
func (qs *queues[J]) backlog() bool {
	return qs.len() > 1 && qs.updates.weight+qs.decisions.weight > batchWeight
}

func (qs *queues[J]) each(visit func(*pending[J])) {
	qs.updates.each(visit)
	qs.decisions.each(visit)
}

func (qs *queues[J]) removeIf(remove func(*pending[J]) bool) {
	qs.updates.removeIf(remove)
	qs.decisions.removeIf(remove)
}

// A queue holds the waiting calls of one kind. New calls are first in, first
// out. Those that have waited go before them: their owners take turns, each
// sending the same weight, and so do the subjects of one owner.
type queue[J any] struct {
	len, weight int
	load        load
	recent      fifo[J]
	owners      map[uint64]*ownerQueue[J]
	turns       []*ownerQueue[J] // the first one has the turn
}

func (q *queue[J]) push(p *pending[J]) {
	q.count(p, 1)
	q.recent.push(p)
}

func (q *queue[J]) count(p *pending[J], sign int) {
	q.len += sign
	q.weight += sign * p.Weight
}

// prepare is called before a batch takes calls, up to a weight of room.
func (q *queue[J]) prepare(room int, now time.Time) {
	if fits := q.len <= 1 || q.weight <= room; fits {
		q.load = light
		return
	}
	if q.load == light {
		q.load = backlogged
	}
	q.promote(now)
}

// promote moves the calls that have waited to the queues of their owners.
func (q *queue[J]) promote(now time.Time) {
	for q.recent.first != nil && now.Sub(q.recent.first.Start) >= fairAfter {
		p := q.recent.pop()
		o := q.owners[p.Owner]
		if o == nil {
			if q.owners == nil {
				q.owners = map[uint64]*ownerQueue[J]{}
			}
			o = &ownerQueue[J]{owner: p.Owner, lastRank: map[uint64]float64{}}
			q.owners[p.Owner] = o
			q.turns = append(q.turns, o)
		}
		p.rank = max(o.round, o.lastRank[p.SubjectHash]) + rounds(p.Weight)
		o.lastRank[p.SubjectHash] = p.rank
		o.arrivals++
		o.calls = append(o.calls, ranked[J]{p.rank, o.arrivals, p})
		heap.Fix(&o.calls, len(o.calls)-1)
	}
}

// pop removes the next call. The queue must not be empty.
func (q *queue[J]) pop() *pending[J] {
	for len(q.turns) > 0 {
		switch o := q.turns[0]; {
		case len(o.calls) == 0:
			delete(q.owners, o.owner)
			q.turns[0] = nil
			q.turns = q.turns[1:]
		case o.credit <= 0:
			o.credit += ownerTurn
			q.turns = append(q.turns[1:], o)
		default:
			p := heap.Pop(&o.calls).(*pending[J])
			o.forget(p)
			q.count(p, -1)
			return p
		}
	}
	p := q.recent.pop()
	q.count(p, -1)
	return p
}

// spend counts the call just popped against its owner's turn. A call that is
// shed does not count.
func (q *queue[J]) spend(p *pending[J]) {
	if len(q.turns) > 0 {
		o := q.turns[0]
		o.credit -= p.Weight
		waitingSubjects := max(len(o.lastRank), 1)
		o.round += rounds(p.Weight) / float64(waitingSubjects)
	}
}

func (q *queue[J]) each(visit func(*pending[J])) {
	for p := q.recent.first; p != nil; p = p.next {
		visit(p)
	}
	for _, o := range q.turns {
		for _, r := range o.calls {
			visit(r.call)
		}
	}
}

// removeIf calls remove for every call, and keeps those for which it is false.
func (q *queue[J]) removeIf(remove func(*pending[J]) bool) {
	all := q.recent
	q.recent = fifo[J]{}
	for all.first != nil {
		if p := all.pop(); remove(p) {
			q.count(p, -1)
		} else {
			q.recent.push(p)
		}
	}
	for _, o := range q.turns {
		o.calls = slices.DeleteFunc(o.calls, func(r ranked[J]) bool {
			if !remove(r.call) {
				return false
			}
			o.forget(r.call)
			q.count(r.call, -1)
			return true
		})
		heap.Init(&o.calls)
	}
	if q.len == 0 {
		q.owners, q.turns = nil, nil
	}
}

// A fifo is a linked list, so that queuing allocates nothing.
type fifo[J any] struct{ first, last *pending[J] }

func (f *fifo[J]) push(p *pending[J]) {
	if f.first == nil {
		f.first = p
	} else {
		f.last.next = p
	}
	f.last = p
}

func (f *fifo[J]) pop() *pending[J] {
	p := f.first
	f.first, p.next = p.next, nil
	if f.first == nil {
		f.last = nil
	}
	return p
}

// An ownerQueue orders one owner's calls by fair queuing. In a round every
// waiting subject is served once. A call's rank is the round in which it is due,
// counted from its subject's previous call. So a light call for a quiet subject goes first.
type ownerQueue[J any] struct {
	owner    uint64
	credit   int // the weight left in its turn
	calls    byRank[J]
	arrivals uint64
	round    float64
	lastRank map[uint64]float64 // of each subject that has calls here
}

// rounds is how many rounds a call waits. It grows only with the logarithm of the
// weight, so that a heavy call among many light ones is still served in time.
func rounds(weight int) float64 { return float64(bits.Len(uint(weight))) }

func (o *ownerQueue[J]) forget(p *pending[J]) {
	if o.lastRank[p.SubjectHash] == p.rank {
		delete(o.lastRank, p.SubjectHash)
	}
}

// A ranked call carries its order, so that sorting a long queue reads no call.
type ranked[J any] struct {
	rank    float64
	arrival uint64
	call    *pending[J]
}

// byRank is a [heap.Interface].
type byRank[J any] []ranked[J]

func (h byRank[J]) Len() int      { return len(h) }
func (h byRank[J]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byRank[J]) Push(r any)   { *h = append(*h, r.(ranked[J])) }

func (h byRank[J]) Less(i, j int) bool {
	if h[i].rank != h[j].rank {
		return h[i].rank < h[j].rank
	}
	return h[i].arrival < h[j].arrival
}

func (h *byRank[J]) Pop() any {
	last := len(*h) - 1
	p := (*h)[last].call
	(*h)[last] = ranked[J]{}
	*h = (*h)[:last]
	return p
}
