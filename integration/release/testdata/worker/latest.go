package main

import (
	"time"

	"github.com/limiter/limiter"
)

// This file uses what the latest release added to the API.

func init() {
	policies["large"] = limiter.Policy{limiter.Window(20_000, time.Hour), limiter.Bucket(1, time.Hour, 20_000)}
	laterOps["drain"] = (*worker).drain
}

// drain makes prefetching calls until one is refused, or it has made Cost of them. It settles some, at twice their cost.
func (w *worker) drain(c call) (a answer, err error) {
	l := must(limiter.New(w.pool, "limits", policies[c.Policy], append(commonOptions(c), limiter.WithPrefetch())...))
	for i := range c.Cost {
		a.Result, err = l.Allow(ctx, c.Subject)
		if !a.Result.Allowed {
			return a, err
		}
		a.Units++
		if i%500 == 100 {
			must(0, a.Result.Settle(ctx, l.For(c.Subject).Cost(2)))
			a.Units++
		}
	}
	return a, nil
}
