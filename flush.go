package limiter

import (
	"context"
	"errors"
	"slices"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/engine"
)

// Flush finishes what the limiters on pool do in the background. Call it at shutdown, after
// the last request and before the pool is closed, with a context that has a deadline.
//
// It waits for the settlements, refunds and releases of slots that are being repeated, and
// for late replies. It refunds what [WithPrefetch] has not spent, and deletes the keys that
// settlements no longer need. It sends nothing if there is nothing to do. It covers both
// pool and [Sharded] of it, and the limiters stay usable.
//
// The error is the context's, or matches [ErrNever] if an update was given up meanwhile.
// The pool must be == to the one that [New] got, so use a pointer.
func Flush(ctx context.Context, pool Pool) error {
	switch {
	case ctx == nil:
		return errNilContext
	case bounds.IsNil(pool):
		return errors.New("limiter: the pool is nil")
	case !engine.IsComparable(pool):
		return errors.New("limiter: Flush cannot find the limiters of a pool that == cannot compare; give New and Flush a pointer to it")
	}
	plain := redigo.Unsharded(pool)
	var backends []*engine.Backend
	for _, each := range slices.Compact([]Pool{plain, Sharded(plain)}) {
		if b := engine.ExistingBackend(each); b != nil {
			backends = append(backends, b)
		}
	}
	return engine.Flush(ctx, backends)
}
