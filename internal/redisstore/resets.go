package redisstore

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/limiter/limiter/internal/store"
)

// A Reset may leave a tombstone, which ends the refunds of earlier charges: see tombstone.lua.

// tombstoneSuffix follows the name of the counter.
const tombstoneSuffix = ".reset"

// declaresTombstone reports whether the tombstone of a check's counter is among the job's keys.
// The other kinds of counter have an identity in their value, and a block is never refunded.
func (j job) declaresTombstone(c *store.Check) bool {
	switch c.Kind {
	case store.Window, store.Cooldown, store.Between, store.Sliding:
		// An excess reads none. It declares one so that it forms runs with credits.
		return c.Action == store.Reset || c.Action == store.Refund || j.hasMarker
	}
	return false
}

func hasReset(tx *store.Tx) bool {
	return slices.ContainsFunc(tx.Checks, func(c store.Check) bool { return c.Action == store.Reset })
}

// resets numbers the resets of all the pools in this process. Redis's clock cannot
// order a reset and a charge if it stands still or goes back, as it does in tests.
var resets = newResetNumbers()

type resetNumbers struct {
	begun, ended atomic.Int64 // the highest number of each
}

// newResetNumbers starts at random, so that the numbers of another process are far from these.
func newResetNumbers() *resetNumbers {
	n := new(resetNumbers)
	start := rand.Int64N(1 << 52)
	n.begun.Store(start)
	n.ended.Store(start)
	return n
}

func (n *resetNumbers) begin() int64 { return n.begun.Add(1) }

func (n *resetNumbers) end(number int64) {
	for {
		highest := n.ended.Load()
		if highest >= number || n.ended.CompareAndSwap(highest, number) {
			return
		}
	}
}
