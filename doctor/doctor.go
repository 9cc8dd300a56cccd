// Package doctor checks at start-up that a Redis suits package limiter. It says
// what is wrong and how to fix it.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/hooks"
)

// ErrEviction says that Redis deletes keys when its memory is full. Limits work
// on such a server, but a subject whose counter is deleted gets a new quota.
var ErrEviction = errors.New("the server may evict counters")

// name is the limiter name in every key that Check writes.
const name = "doctor"

// Check returns nil if limiters and codes will work on pool. Otherwise its error
// names the problem and the fix, and wraps the cause. It finds:
//
//   - a wrong address, TLS setting, certificate or password;
//   - a pool of the wrong kind for a server, a Cluster or Sentinels, a wrong name of the
//     master, and an announced address that cannot be reached;
//   - a missing permission of the ACL in docs/operations.md, also one that only
//     [limiter.Concurrent] needs;
//   - a server that cannot run the script, or is out of memory;
//   - a sharding proxy that passes for a server, and so needs [limiter.Sharded];
//   - a maxmemory with any policy but noeviction. The error then matches
//     [ErrEviction], but only if nothing else is wrong. This needs the permission
//     +info; a server that does not tell its policy passes.
//
// Check is for start-up, and not for a health endpoint. It takes about 30 round
// trips on one server, and more on shards, since it tries to reach them all. Its
// keys belong to random subjects of a limiter named "doctor", and all expire.
// It ends with [limiter.Flush].
//
// Pass the options of your limiters. Check uses only the prefix and the timeout,
// which bounds each round trip, with half a second more to connect. If ctx ends,
// Check returns its error. A pool from package memory always passes.
func Check(ctx context.Context, pool limiter.Pool, opts ...limiter.Option) error {
	if ctx == nil {
		return errors.New("doctor: the context is nil")
	}
	err := check(ctx, pool, opts)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("doctor: %w", err)
}

func check(ctx context.Context, pool limiter.Pool, opts []limiter.Option) error {
	prefix, timeout, err := hooks.Options(opts)
	if err != nil {
		return err
	}
	trial, err := newTrial(pool, limiter.WithPrefix(prefix), limiter.WithTimeout(timeout))
	if err != nil {
		return err
	}

	p := newProber(pool, prefix, timeout)
	found, err := p.survey(ctx)
	if errors.Is(err, driver.ErrNoConnections) {
		// This is a memory pool, or else a wrapper that hides a pool, where Peek fails.
		_, err = trial.limits.Peek(ctx, name)
		return err
	}
	if err != nil {
		return err
	}

	for _, subject := range found.subjects {
		err := trial.run(ctx, subject)
		// An evicting server that is full may forget a charge at once.
		evicted := found.eviction != nil && errors.Is(err, errWrongAnswer)
		if err != nil && !evicted {
			return p.explain(ctx, subject, err)
		}
	}
	deleteMarkers(ctx, pool, timeout)
	return found.eviction
}

// deleteMarkers deletes the keys that the trial's refunds have left. If that fails, they expire.
func deleteMarkers(ctx context.Context, pool limiter.Pool, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = limiter.Flush(ctx, pool)
}
