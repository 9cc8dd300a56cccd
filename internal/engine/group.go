package engine

import (
	"slices"
	"sync"
)

// fitsOneTransactionWith reports whether one transaction can reach the keys of both requests.
func (r *Request) fitsOneTransactionWith(other *Request) bool {
	s := r.Limiter.store
	return s == other.Limiter.store && (!s.Sharded() || r.hashTag() == other.hashTag())
}

// allTogether reports whether the items would make one group.
func allTogether[T any](items []T, together func(a, b T) bool) bool {
	for i := 1; i < len(items); i++ {
		if !together(items[0], items[i]) {
			return false
		}
	}
	return true
}

// split makes groups of the items that belong together. Each group keeps the
// order of its items, and the groups are in the order of their first items.
func split[T any](items []T, together func(a, b T) bool) (groups [][]T) {
	for _, item := range items {
		if i := slices.IndexFunc(groups, func(g []T) bool { return together(g[0], item) }); i >= 0 {
			groups[i] = append(groups[i], item)
		} else {
			groups = append(groups, []T{item})
		}
	}
	return groups
}

// indexes has the index of every request that a decision can have.
var indexes = func() (all [256]int) {
	for i := range all {
		all[i] = i
	}
	return all
}()

// firstIndexes returns 0 to n-1. The caller must not change them.
func firstIndexes(n int) []int { return indexes[:n:n] }

// inParallel calls f for 0 to n-1 at the same time, and returns the error of each.
// If f panics, as a rule may, the panic goes on in the caller's goroutine, where
// the importer can recover it. It keeps its value, but not its stack trace.
func inParallel(n int, f func(i int) error) []error {
	errs := make([]error, n)
	panics := make([]any, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			defer func() { panics[i] = recover() }()
			errs[i] = f(i)
		})
	}
	running.Wait()
	for _, cause := range panics {
		if cause != nil {
			panic(cause)
		}
	}
	return errs
}
