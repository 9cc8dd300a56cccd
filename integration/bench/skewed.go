package main

import (
	"slices"
	"time"

	"github.com/limiter/limiter"
)

// skewedRaces returns the races of WithPrefetch: those in which a few subjects make most
// of the calls, and two on uniform traffic, which show what it costs.
func skewedRaces(phones []string) (all []race) {
	one, tenants, users := phones[:1], phones[:100], phones[:min(len(phones), 10_000)]
	window := setup{policy: "window"}
	hourly := []time.Duration{time.Hour}
	ulule := ulules(1, hourly, pipelined)

	add := func(topology topology, name string, l load, set setup, peers []contender) {
		l.topology = topology
		l.prefetches = true
		name = "Prefetch, " + topology.String() + ", " + name
		prefetching := variant("limiter, prefetching", set, limiter.WithPrefetch())
		all = append(all, race{name: name, load: l, contenders: slices.Concat(prefetching, variant("limiter", set), peers)})
	}
	for _, topology := range []topology{single, clustered} {
		add(topology, "one subject", load{callers: 512, subjects: one, headline: true}, window, ulule)
		add(topology, "100 tenants", load{callers: 512, subjects: tenants, headline: true}, window, ulule)
		add(topology, "100 buckets", load{callers: 512, subjects: tenants, headline: true},
			setup{policy: "bucket", bucket: callBucket}, redisRates(callBucket, pipelined))
		add(topology, "Zipf", load{callers: 512, subjects: users, zipf: 1.1, headline: true}, window, ulule)
		add(topology, "global and user", load{callers: 512, subjects: users, headline: true}, setup{policy: "global and user"}, ululeGlobalAndUser)
		add(topology, "one subject", load{callers: 1, subjects: one}, window, ulules(1, hourly, plain))
		add(topology, "uniform", load{callers: 512, subjects: users}, window, nil)
		add(topology, "uniform, many subjects", load{callers: 512, subjects: phones}, window, nil)
	}
	add(sharded, "100 tenants", load{callers: 512, subjects: tenants}, window, ulule)
	add(sharded, "global and user", load{callers: 512, subjects: users}, setup{policy: "global and user"}, ululeGlobalAndUser)
	return all
}
