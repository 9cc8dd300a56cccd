package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/limiter/limiter"
)

// A race is contenders under one load. The first is ours.
type race struct {
	name string
	load
	contenders []contender
	// footnote, if set, makes one more measurement, and describes it below the table.
	footnote func(race, settings) string
}

// A load is the servers and the traffic of a race.
type load struct {
	topology   topology
	roundTrip  time.Duration // added by a proxy
	callers    int
	pause      time.Duration // each caller's mean pause between calls
	subjects   []string
	zipf       float64 // if set, subjects are drawn by Zipf's law with this exponent, and otherwise evenly
	maxCost    int     // if set, costs are random from 1 to this
	refused    bool    // whether calls are to be refused, or admitted
	headline   bool    // whether the race is in the chart; each that a peer wins must be
	prefetches bool    // whether ours has WithPrefetch
}

// A contender is a way of deciding. It opens what it needs in a scope.
type contender struct {
	name  string
	open  func(*scope, target) decider
	peer  bool // whether it is another limiter, with which the chart may compare ours
	fewer int  // if set, it has this many times fewer subjects than the others
}

// A decider makes one decision, and reports whether it admitted.
type decider func(context.Context, call) (bool, error)

// A call is the input of a decision.
type call struct {
	subject     string
	index, cost int // index is the subject's place among the subjects
}

// The limits admit every call of a run. The buckets refill slowly enough that
// a key exists from one call to the next.
const (
	windowLimit = 1_000_000_000
	day         = 24 * time.Hour
	// estimate is what a call reserves before it settles.
	estimate = 750
)

// A bucket holds size units, and refills them in span.
type bucket struct {
	size int
	span time.Duration
}

var (
	callBucket  = bucket{1_000_000, 365 * day}
	tokenBucket = bucket{10_000_000, day}
)

func phone(i int) string { return fmt.Sprintf("+86135%08d", i) }

func races(many int) (all []race) {
	phones := make([]string, many)
	for i := range phones {
		phones[i] = phone(i)
	}
	subjects := phones[:min(many, 10_000)]
	add := func(name string, l load, contenders ...[]contender) *race {
		if l.subjects == nil {
			l.subjects = subjects
		}
		all = append(all, race{name: name, load: l, contenders: slices.Concat(contenders...)})
		return &all[len(all)-1]
	}

	window, pair, calls := ours(setup{policy: "window"}), ours(setup{policy: "daily and window"}), ours(setup{policy: "bucket", bucket: callBucket})
	settle := ours(setup{policy: "settle", maxKeys: many})
	ownPool := variant("limiter, on a pool of your own", setup{policy: "window", ownPool: true})
	onGoRedis := variant("limiter, on go-redis", setup{policy: "window", goRedis: true})
	once, twice := []time.Duration{time.Hour}, []time.Duration{time.Hour, day}

	add("Window", load{callers: 1, headline: true}, window, ownPool, ulules(1, once, pipelined, plain))
	add("Window", load{callers: 64, headline: true}, window, onGoRedis, ulules(1, once, pipelined, plain))
	add("Window", load{callers: 512, headline: true}, window, ownPool, onGoRedis,
		ulules(1, once, pipelined, fullDuplex, plain), []contender{handWritten, bareIncr})
	add("Daily and Window", load{callers: 64}, pair, ulules(1, twice, pipelined))
	add("Daily and Window", load{callers: 512, headline: true}, pair, ulules(1, twice, pipelined, fullDuplex))
	add("Bucket", load{callers: 1, headline: true}, calls, redisRates(callBucket, plain))
	add("Bucket", load{callers: 512, headline: true}, calls, redisRates(callBucket, pipelined, fullDuplex), []contender{throttledLimiter})
	add("Bucket, random costs", load{callers: 512, maxCost: 4000, headline: true},
		ours(setup{policy: "bucket", bucket: tokenBucket}), redisRates(tokenBucket, pipelined, fullDuplex))
	add("Sliding", load{callers: 512}, ours(setup{policy: "sliding"}))
	add("Allow and Settle", load{callers: 512, maxCost: 1000}, settle)
	add("Concurrent, with Hold", load{callers: 512}, ours(setup{policy: "concurrent"}))
	add("Concurrent, one subject", load{callers: 512, subjects: phones[:1]},
		ours(setup{policy: "concurrent"}), variant("limiter, with more slots taken", setup{policy: "concurrent", slotsTaken: min(many, 9_400)}))
	add("200 limiters", load{callers: 512, headline: true}, ours(setup{policy: "window", limiters: 200}), ulules(200, once, pipelined, fullDuplex))
	add("One subject", load{callers: 512, subjects: phones[:1]}, window, ulules(1, once, pipelined))
	middleware, addresses := ours(setup{policy: "middleware", maxKeys: many}), clientAddresses(len(subjects))
	add("Middleware", load{callers: 1, subjects: addresses, headline: true}, middleware, ululeMiddlewares(plain))
	add("Middleware", load{callers: 64, subjects: addresses}, middleware, ululeMiddlewares(pipelined, fullDuplex))
	add("Middleware", load{callers: 512, subjects: addresses, headline: true}, middleware, ululeMiddlewares(pipelined, fullDuplex))
	add("Issue and Verify", load{callers: 512}, ours(setup{policy: "codes"}))

	for _, roundTrip := range []time.Duration{time.Millisecond, 30 * time.Millisecond} {
		name, peers := fmt.Sprintf("%d ms round trip", roundTrip.Milliseconds()), ulules(1, once, pipelined, fullDuplex, plain)
		add(name+", 500 a second", load{roundTrip: roundTrip, callers: 512, pause: time.Second}, window, ulules(1, once, fullDuplex))
		add(name, load{roundTrip: roundTrip, callers: 512, headline: true}, window, peers)
	}

	for _, topology := range []topology{clustered, sharded} {
		l := load{topology: topology, callers: 512, headline: true}
		add(topology.String()+", Window", l, window, ulules(1, once, pipelined))
		add(topology.String()+", Daily and Window", l, pair, ulules(1, twice, pipelined))
		add(topology.String()+", Bucket", l, calls, redisRates(callBucket, pipelined))
		add(topology.String()+", Allow and Settle", load{topology: topology, callers: 512, maxCost: 1000}, settle)
		l.subjects = phones[:1]
		add(topology.String()+", one subject", l, window, ulules(1, once, pipelined))
	}
	all = append(all, shardKeyRaces(subjects)...)

	local := ours(setup{policy: "window", maxKeys: many})
	for _, callers := range []int{1, 64} {
		add("Memory, Window", load{topology: inMemory, callers: callers, headline: true}, local, []contender{ululeInProcess})
		add("Memory, Middleware", load{topology: inMemory, callers: callers, subjects: addresses, headline: true},
			middleware, []contender{ululeMiddlewareInProcess})
	}
	add("Memory, Allow and Settle", load{topology: inMemory, callers: 1, maxCost: 1000}, settle)
	add("Memory, many keys", load{topology: inMemory, callers: 1, subjects: phones},
		local, []contender{{name: "limiter, a hundredth as many", open: local[0].open, fewer: 100}}).footnote = longestCalls

	flood := load{callers: 64, subjects: phones[:1], refused: true}
	add("Refused flood", flood, ours(setup{policy: "cooldown"}))
	add("Refused flood, with the refusal cache", flood, ours(setup{policy: "cooldown", cache: true}))
	add("Many subjects", load{callers: 512, subjects: phones}, window, []contender{{name: "limiter, a tenth as many", open: window[0].open, fewer: 10}})
	add("Many callers", load{callers: min(many, 10_000)}, window).footnote = watchHeap
	return append(all, skewedRaces(phones)...)
}

// A setup says how to configure this library, in terms that fit any version of it.
type setup struct {
	policy     string
	bucket     bucket
	limiters   int // how many share the pool, if more than one
	slotsTaken int // of the first subject, throughout
	maxKeys    int // of a memory pool
	goRedis    bool
	ownPool    bool
	cache      bool
}

const releasedName = "released"

// released opens the last release. It is nil unless runWithRelease built this program.
var released func(setup, *scope, target) decider

// ours returns the working tree and, if it is built in, the last release.
func ours(set setup) []contender {
	versions := variant("limiter", set)
	if released != nil {
		versions = append(versions, contender{name: releasedName, open: func(s *scope, t target) decider { return released(set, s, t) }})
	}
	return versions
}

// variant returns the working tree under another name, with any options that a setup cannot have.
func variant(name string, set setup, extra ...limiter.Option) []contender {
	tree := workingTree{extra: extra}
	return []contender{{name: name, open: func(s *scope, t target) decider { return tree.open(set, s, t) }}}
}
