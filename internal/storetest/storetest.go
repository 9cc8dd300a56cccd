// Package storetest is the suite that every store passes. It uses only the
// public API, so it also tests the pools that lead to a store.
//
// internal/apitest (suite_test.go) and goredis run it.
package storetest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/limiter/limiter"
)

// An Open returns a pool on an empty store. The store's clock stands at start,
// and moves only by advance.
type Open func(t *testing.T, start time.Time) (pool limiter.Pool, advance func(time.Duration))

// Run runs the suite. It calls open once for each test, and runs one test at a time.
func Run(t *testing.T, open Open) {
	t.Run("timelines", func(t *testing.T) {
		each(t, timelines, func(t *testing.T, line timeline) { line.run(t, open) })
	})
	each(t, groups, func(t *testing.T, group tests) {
		each(t, group, func(t *testing.T, test func(*testing.T, store)) {
			pool, advance := open(t, Noon)
			test(t, store{pool, advance})
		})
	})
}

var groups = map[string]tests{
	"decisions": decisionTests, "refunds": refundTests, "settle": settleTests, "slots": slotTests, "blocks": blockTests,
	"codes": codeTests, "devices": deviceTests, "fixed codes": fixedCodeTests, "hashed subjects": hashTests,
	"usage": usageTests, "spellings": spellingTests, "shard keys": shardKeyTests,
}

// tests holds tests by the behaviour that they check.
type tests map[string]func(*testing.T, store)

// A store is what an Open returned, with the clock at Noon.
type store struct {
	pool    limiter.Pool
	advance func(time.Duration)
}

func each[T any](t *testing.T, cases map[string]T, run func(*testing.T, T)) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) { run(t, cases[name]) })
	}
}
