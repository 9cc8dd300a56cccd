package engine

import (
	"cmp"
	"context"
)

// Flush finishes what the backends do in the background. Its error is the context's, or
// says that an update was given up meanwhile.
func Flush(ctx context.Context, backends []*Backend) error {
	return cmp.Or(inParallel(len(backends), func(i int) error { return backends[i].flush(ctx) })...)
}

func (b *Backend) flush(ctx context.Context) error {
	earlierLosses := b.pending.lossCount()
	b.store.EndAllotments()
	for range 2 { // a late reply starts a refund
		if err := b.work.wait(ctx); err != nil {
			return err
		}
	}
	if b.redis != nil {
		if err := await(ctx, b.redis.DeleteSpentMarkers()); err != nil {
			return err
		}
	}
	return b.pending.lossesAfter(earlierLosses)
}

// await returns nil when done is nil or closed, and otherwise the error of ctx when that ends.
func await(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done: // this wins over a context that has ended too
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
