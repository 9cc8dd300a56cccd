package main

import (
	"context"
	"fmt"
	"time"

	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/limiter/limiter/memory"
)

var ululeInProcess = contender{name: "ulule, memory store", peer: true, open: func(*scope, target) decider {
	return askUlule([][]*ulule.Limiter{{ulule.New(ululememory.NewStore(), ulule.Rate{Period: time.Hour, Limit: windowLimit})}})
}}

// longestCalls times every call while a memory store fills, and while other
// subjects replace all its keys, which have expired.
func longestCalls(r race, _ settings) string {
	text := "The longest call on `memory`:"
	for _, c := range r.contenders {
		if c.name == releasedName {
			continue
		}
		now, keys := time.Now(), len(r.subjects)/max(c.fewer, 1)
		pool := memory.NewPool(memory.WithMaxKeys(keys), memory.WithClock(func() time.Time { return now }))
		decide := workingTree{}.on(pool, setup{policy: "window"})
		fill := func(first int) (longest time.Duration) {
			for i := range keys {
				next, began := call{subject: phone(first + i), cost: 1}, time.Now()
				must(decide(context.Background(), next))
				longest = max(longest, time.Since(began))
			}
			return longest.Round(time.Microsecond)
		}
		filling := fill(0)
		now = now.Add(day)
		// A small store is refilled until it has had as many calls as the largest, and as many chances to be interrupted.
		var replacing time.Duration
		for first := keys; first <= len(r.subjects); first += keys {
			replacing = max(replacing, fill(first))
			now = now.Add(day)
		}
		text += fmt.Sprintf("\n- %d keys: %v while it fills, %v while expired keys are replaced", keys, filling, replacing)
	}
	return text
}
