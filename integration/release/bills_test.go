package release

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

// shareResets resets a subject in one process, between a reservation and its settlement in another.
func (b binaries) shareResets(t *testing.T) {
	server := redistest.Start(t)
	old, current, desk := startWorker(t, b.released, server.URL()), startWorker(t, b.current, server.URL()), startWorker(t, b.current, server.URL())
	for _, c := range []struct {
		name           string
		payer, resets  worker
		creditsTooMuch bool // a release writes no tombstone, and reads none
	}{
		{"both new", current, desk, false}, {"an old payer", old, desk, true}, {"an old desk", current, old, true},
	} {
		for policy, hasIdentity := range map[string]bool{"calendar": false, "window": false, "bucket": true} {
			if policy == "window" && c.creditsTooMuch {
				continue // the result depends on how soon the next window opens
			}
			do := func(by worker, op string, cost int) answer {
				return by(call{Op: op, Prefix: "rl", Policy: policy, Subject: c.name, Cost: cost})
			}
			used := func() int {
				rule := slices.MaxFunc(do(desk, "peek", 1).Result.Rules, func(a, b limiter.Status) int { return a.Limit - b.Limit })
				return rule.Limit - rule.Remaining
			}
			earlier := do(c.payer, "allow", 4)
			do(c.resets, "reset", 0)
			later := do(c.payer, "allow", 7)
			c.payer(call{Op: "settle", Receipt: earlier.Receipt, Cost: 0})
			want := 7
			if c.creditsTooMuch && !hasIdentity {
				want = 3
			}
			require.Equal(t, want, used(), "%s, %s", c.name, policy)
			c.payer(call{Op: "settle", Receipt: later.Receipt, Cost: 5})
			assert.Equal(t, want-2, used(), "%s, %s: a charge that follows the reset is settled", c.name, policy)
		}
	}
}

// sharePrefetchedLimits has both versions prefetch from one subject's limits, and settle, at the same time.
func (b binaries) sharePrefetchedLimits(t *testing.T) {
	const limit = 20_000 // as in testdata/worker
	server := redistest.Start(t)
	workers := []worker{startWorker(t, b.released, server.URL()), startWorker(t, b.current, server.URL())}
	drain := call{Op: "drain", Prefix: "rl", Policy: "large", Subject: subject, Cost: limit / 4}
	var paid atomic.Int64
	var draining sync.WaitGroup
	for _, w := range workers {
		draining.Go(func() { paid.Add(int64(w(drain).Units)) })
	}
	draining.Wait()
	require.Greater(t, paid.Load(), int64(limit/2))
	assert.Less(t, server.CommandCount("evalsha"), limit/4, "most calls were paid from allotments")

	peek := call{Op: "peek", Prefix: "rl", Policy: "large", Subject: subject}
	harness.Eventually(t, "both have refunded their allotments", func() bool {
		return workers[0](peek).Result.Rules[0].Remaining == limit-int(paid.Load())
	})
	drain.Cost = limit
	rest := workers[1](drain)
	assert.False(t, rest.Result.Allowed)
	assert.InDelta(t, limit-paid.Load(), rest.Units, 1, "the last settlement may go beyond the limit")
}
