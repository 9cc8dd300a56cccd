package main

import (
	"slices"
	"time"

	"github.com/limiter/limiter"
)

// skewedRaces returns the races in which a few subjects make most of the calls,
// and the same on even traffic for comparison.
func skewedRaces(phones []string) (all []race) {
	one, tenants, users := phones[:1], phones[:100], phones[:min(len(phones), 10_000)]
	window := setup{policy: "window"}
	hourly := []time.Duration{time.Hour}
	ulule := ulules(1, hourly, pipelined)

	for _, topology := range []topology{single, sharded, clustered} {
		add := func(name string, l load, set setup, peers []contender) {
			l.topology = topology
			name = "Skewed, " + topology.String() + ", " + name
			all = append(all, race{name: name, load: l, contenders: slices.Concat(prefetching(set), variant("limiter", set), peers)})
		}
		add("one subject", load{callers: 512, subjects: one}, window, ulule)
		add("one subject", load{callers: 1, subjects: one}, window, ulules(1, hourly, plain))
		add("100 tenants", load{callers: 512, subjects: tenants}, window, ulule)
		add("100 tenants, Bucket", load{callers: 512, subjects: tenants}, setup{policy: "bucket", bucket: callBucket}, redisRates(callBucket, pipelined))
		add("Zipf", load{callers: 512, subjects: users, zipf: 1.1}, window, ulule)
		add("global and user", load{callers: 512, subjects: users}, setup{policy: "global and user"}, ululeGlobalAndUser)
		add("uniform", load{callers: 512, subjects: users}, window, nil)
		add("uniform, many subjects", load{callers: 512, subjects: phones}, window, nil)
	}
	return all
}

// prefetching returns the working tree with WithPrefetch.
func prefetching(set setup) []contender {
	tree := workingTree{extra: []limiter.Option{limiter.WithPrefetch()}}
	return []contender{{name: "limiter, prefetching", open: func(s *scope, t target) decider { return tree.open(set, s, t) }}}
}
