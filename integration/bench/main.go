// Command bench measures limiter beside its peers, on a Redis that it starts,
// and prints Markdown tables. docs/performance.md explains the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// A race is contenders under one load. The first is ours.
type race struct {
	name string
	load
	contenders []contender
}

func races(many int) []race {
	const subjects = 10_000
	hourly := limiter.Window(plenty, time.Hour)
	window := ours("limiter", limiter.Policy{hourly})
	windows := []contender{window, ululeLimiter("ulule", true, time.Hour), ululeLimiter("ulule", false, time.Hour), handWritten, bareIncr}
	pairs := []contender{
		ours("limiter", limiter.Policy{limiter.Daily(plenty, must(time.LoadLocation("Asia/Shanghai"))), hourly}),
		ululeLimiter("ulule twice", true, time.Hour, 24*time.Hour), ululeLimiter("ulule twice", false, time.Hour, 24*time.Hour),
	}
	buckets := []contender{ours("limiter", limiter.Policy{limiter.Bucket(plenty, year, plenty)}), redisRate(true), redisRate(false), throttledLimiter}
	spent := limiter.Policy{limiter.Cooldown(time.Hour)}
	return []race{
		{"Window", load{callers: 1, subjects: subjects}, windows},
		{"Window", load{callers: 64, subjects: subjects}, windows},
		{"Window", load{callers: 512, subjects: subjects}, windows},
		{"Daily and Window", load{callers: 64, subjects: subjects}, pairs},
		{"Daily and Window", load{callers: 512, subjects: subjects}, pairs},
		{"Bucket", load{callers: 1, subjects: subjects}, buckets},
		{"Bucket", load{callers: 512, subjects: subjects}, buckets},
		{"Sliding", load{callers: 512, subjects: subjects}, []contender{ours("limiter", limiter.Policy{limiter.Sliding(10_000, time.Hour)})}},
		{"Refused flood", load{callers: 64, subjects: 1, refused: true}, []contender{
			ours("limiter, with the cache", spent, limiter.WithRefusalCache(1000)), ours("limiter, without", spent),
		}},
		{"Many subjects", load{callers: 512, subjects: many / 10}, []contender{window}},
		{"Many subjects", load{callers: 512, subjects: many}, []contender{window}},
		{"Many callers", load{callers: 10_000, subjects: subjects}, []contender{window}},
	}
}

func main() {
	rounds := flag.Int("rounds", 7, "runs of each contender")
	duration := flag.Duration("time", time.Second, "length of a run")
	many := flag.Int("many", 1_000_000, "the most subjects")
	only := flag.String("run", "", "a pattern for work/callers/contender, such as '^Window/64/(limiter|ulule)'")
	profile := flag.String("cpuprofile", "", "a file for the client's CPU profile")
	flag.Parse()

	s := &scope{}
	defer s.close()
	server := redistest.Start(s)
	if *profile != "" {
		if err := pprof.StartCPUProfile(must(os.Create(*profile))); err != nil {
			log.Panic(err)
		}
		defer pprof.StopCPUProfile()
	}
	version := regexp.MustCompile(`redis_version:(\S+)`).FindSubmatch(server.Do("INFO", "server").([]byte))[1]
	fmt.Printf("%s, %d CPUs, Redis %s; medians of %d rounds of %v\n\n", runtime.Version(), runtime.NumCPU(), version, *rounds, *duration)
	fmt.Println("| work | callers | subjects | contender | decisions/s | spread | ours is | p50 µs | p99 µs | Redis µs | allocs | scripts/s | B/subject | client MB |")
	fmt.Println("|---|--:|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|")

	pattern := regexp.MustCompile(*only)
	for _, r := range races(*many) {
		r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool {
			return !pattern.MatchString(fmt.Sprintf("%s/%d/%s", r.name, r.callers, c.name))
		})
		samples := make([][]sample, len(r.contenders))
		for round := range *rounds {
			for turn := range r.contenders {
				i := (round + turn) % len(r.contenders)
				samples[i] = append(samples[i], measure(server, r.contenders[i], r.load, *duration))
			}
		}
		report(r, samples)
	}
}

// report prints a row for each contender. Spread is half the range of its
// rates, over their median. The ratio is the median of each round's, which
// cancels most of a machine's changes of pace.
func report(r race, samples [][]sample) {
	sorted := func(i int, field func(sample) float64) (values []float64) {
		for _, s := range samples[i] {
			values = append(values, field(s))
		}
		slices.Sort(values)
		return values
	}
	for i, c := range r.contenders {
		middle, rates := len(samples[i])/2, sorted(i, func(s sample) float64 { return s.rate })
		median := func(field func(sample) float64) float64 { return sorted(i, field)[middle] }
		ratio := ""
		if i > 0 {
			var ratios []float64
			for round, s := range samples[i] {
				ratios = append(ratios, samples[0][round].rate/s.rate)
			}
			slices.Sort(ratios)
			ratio = fmt.Sprintf("%.2fx", ratios[middle])
		}
		fmt.Printf("| %s | %d | %d | %s | %.0f | ±%.0f%% | %s | %.0f | %.0f | %.2f | %.1f | %.0f | %.0f | %.1f |\n",
			r.name, r.callers, r.subjects, c.name, rates[middle], 50*(rates[len(rates)-1]-rates[0])/rates[middle], ratio,
			median(func(s sample) float64 { return s.p50 }), median(func(s sample) float64 { return s.p99 }),
			median(func(s sample) float64 { return s.cpu }), median(func(s sample) float64 { return s.allocs }),
			median(func(s sample) float64 { return s.scripts }), median(func(s sample) float64 { return s.bytes }),
			median(func(s sample) float64 { return s.heap }))
	}
}
