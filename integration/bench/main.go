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
	phones := make([]string, max(many, 10_000))
	for i := range phones {
		phones[i] = fmt.Sprintf("+86135%08d", i)
	}
	subjects := phones[:10_000]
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
		{"Refused flood", load{callers: 64, subjects: phones[:1], refused: true}, []contender{
			ours("limiter, with the cache", spent, limiter.WithRefusalCache(1000)), ours("limiter, without", spent),
		}},
		{"Many subjects", load{callers: 512, subjects: phones[:many/10]}, []contender{window}},
		{"Many subjects", load{callers: 512, subjects: phones[:many]}, []contender{window}},
		{"Many callers", load{callers: 10_000, subjects: subjects}, []contender{window}},
	}
}

func main() {
	rounds := flag.Int("rounds", 41, "turns of each contender")
	duration := flag.Duration("time", 150*time.Millisecond, "length of a turn")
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
		r.run(server, *rounds, *duration)
	}
}

// run has the contenders take short turns, so that all meet the same changes
// in the machine's pace, and prints a row for each.
func (r race) run(server *redistest.Server, rounds int, duration time.Duration) {
	var footprints []footprint
	for _, c := range r.contenders {
		footprints = append(footprints, r.footprint(server, c, duration))
	}
	s := &scope{}
	defer s.close()
	var runners []*runner
	for _, c := range r.contenders {
		runners = append(runners, r.start(s, server, c))
	}
	samples := make([][]sample, len(runners))
	for round := range rounds {
		for turn := range runners {
			i := (round + turn) % len(runners)
			samples[i] = append(samples[i], runners[i].turn(server, duration))
		}
	}

	for i, c := range r.contenders {
		var rate, ratio, p50, p99, cpu, allocs, scripts []float64
		for round, s := range samples[i] {
			rate, ratio = append(rate, s.rate), append(ratio, samples[0][round].rate/s.rate)
			p50, p99, cpu = append(p50, s.p50), append(p99, s.p99), append(cpu, s.cpu)
			allocs, scripts = append(allocs, s.allocs), append(scripts, s.scripts)
		}
		median := func(values []float64) float64 { return quantile(values, 0.5) }
		spread := 50 * (quantile(rate, 0.75) - quantile(rate, 0.25)) / median(rate)
		fmt.Printf("| %s | %d | %d | %s | %.0f | ±%.0f%% | %.2fx | %.0f | %.0f | %.1f | %.1f | %.0f | %.0f | %.1f |\n",
			r.name, r.callers, len(r.subjects), c.name, median(rate), spread, median(ratio), median(p50), median(p99),
			median(cpu), median(allocs), median(scripts), footprints[i].redisBytes, footprints[i].clientMB)
	}
}
