package waitqueue

import "container/heap"

// A waiterHeap is a [heap.Interface] from which any waiter can leave.
type waiterHeap[R any] struct {
	places []*place[R]
	before func(a, b *Waiter[R]) bool
}

// A place is where a waiter is in a heap.
type place[R any] struct {
	waiter *Waiter[R]
	heap   *waiterHeap[R] // nil if it is in none
	index  int
}

// top returns the waiter that is before all others, or nil.
func (h *waiterHeap[R]) top() *Waiter[R] {
	if len(h.places) == 0 {
		return nil
	}
	return h.places[0].waiter
}

func (h *waiterHeap[R]) add(p *place[R]) { heap.Push(h, p) }

func (p *place[R]) leave() {
	if p.heap != nil {
		heap.Remove(p.heap, p.index)
	}
}

func (h *waiterHeap[R]) Len() int { return len(h.places) }

func (h *waiterHeap[R]) Less(i, k int) bool { return h.before(h.places[i].waiter, h.places[k].waiter) }

func (h *waiterHeap[R]) Swap(i, k int) {
	h.places[i], h.places[k] = h.places[k], h.places[i]
	h.places[i].index, h.places[k].index = i, k
}

func (h *waiterHeap[R]) Push(x any) {
	p := x.(*place[R])
	p.heap, p.index = h, len(h.places)
	h.places = append(h.places, p)
}

func (h *waiterHeap[R]) Pop() any {
	last := len(h.places) - 1
	p := h.places[last]
	p.heap = nil
	h.places[last] = nil
	h.places = h.places[:last]
	return p
}
