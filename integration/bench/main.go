// Command bench measures limiter beside its peers, on a Redis that it starts,
// and prints Markdown tables. docs/performance.md explains the method.
package main

import (
	"flag"
	"fmt"
	"io"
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

// crowd is the number of callers whose memory is watched.
const crowd = 10_000

func races(many int) []race {
	phones := make([]string, max(many, 10_000))
	for i := range phones {
		phones[i] = fmt.Sprintf("+86135%08d", i)
	}
	subjects := phones[:10_000]
	hourly := limiter.Window(plenty, time.Hour)
	window := ours("limiter", limiter.Policy{hourly})
	windows := []contender{
		window, oursOn(redigoPool, "limiter, on a pool of your own", limiter.Policy{hourly}),
		ululeLimiter("ulule", true, time.Hour), ululeLimiter("ulule", false, time.Hour), handWritten, bareIncr,
	}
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
		{"Many subjects", load{callers: 512, subjects: phones[:many]}, []contender{window, {name: "limiter, a tenth as many", open: window.open, fewer: 10}}},
		{"Many callers", load{callers: crowd, subjects: subjects}, []contender{window}},
	}
}

type settings struct {
	rounds, many int
	turn         time.Duration
	only         string
}

func main() {
	var set settings
	flag.IntVar(&set.rounds, "rounds", 61, "turns of each contender")
	flag.DurationVar(&set.turn, "time", 100*time.Millisecond, "length of a turn")
	flag.IntVar(&set.many, "many", 1_000_000, "the most subjects")
	flag.StringVar(&set.only, "run", "", "a pattern for work/callers/contender, such as '^Window/64/(limiter|ulule)'")
	profile := flag.String("cpuprofile", "", "a file for the client's CPU profile")
	flag.Parse()
	if *profile != "" {
		if err := pprof.StartCPUProfile(must(os.Create(*profile))); err != nil {
			log.Panic(err)
		}
		defer pprof.StopCPUProfile()
	}
	report(os.Stdout, set)
}

func report(out io.Writer, set settings) {
	s := &scope{}
	version := regexp.MustCompile(`redis_version:(\S+)`).FindSubmatch(redistest.Start(s).Do("INFO", "server").([]byte))[1]
	s.close()
	fmt.Fprintf(out, "%s, %d CPUs, Redis %s; medians of %d rounds of %v\n\n", runtime.Version(), runtime.NumCPU(), version, set.rounds, set.turn)
	fmt.Fprintln(out, "| work | callers | contender | decisions/s | spread | ours is | p50 µs | p99 µs | Redis µs | allocs | scripts/s | B/subject |")
	fmt.Fprintln(out, "|---|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")

	pattern := regexp.MustCompile(set.only)
	for _, r := range races(set.many) {
		r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool {
			return !pattern.MatchString(fmt.Sprintf("%s/%d/%s", r.name, r.callers, c.name))
		})
		r.run(out, set)
		if r.callers == crowd && len(r.contenders) > 0 {
			r.watchMemory(out, time.Duration(set.rounds)*set.turn)
		}
	}
}

// run has the contenders take short turns, so that all meet the same changes
// in the machine's pace, and prints a row for each.
func (r race) run(out io.Writer, set settings) {
	s := &scope{}
	defer s.close()
	var runners []*runner
	for _, c := range r.contenders {
		runners = append(runners, r.start(s, c))
	}
	samples := make([][]sample, len(runners))
	for round := range set.rounds {
		for turn := range runners {
			i := (round + turn) % len(runners)
			samples[i] = append(samples[i], runners[i].turn(set.turn))
		}
	}

	for i, runner := range runners {
		var rate, ratio, p50, p99, cpu, allocs, scripts []float64
		for round, s := range samples[i] {
			rate, ratio = append(rate, s.rate), append(ratio, samples[0][round].rate/s.rate)
			p50, p99, cpu = append(p50, s.p50), append(p99, s.p99), append(cpu, s.cpu)
			allocs, scripts = append(allocs, s.allocs), append(scripts, s.scripts)
		}
		median := func(values []float64) float64 { return quantile(values, 0.5) }
		spread := 50 * (quantile(rate, 0.75) - quantile(rate, 0.25)) / median(rate)
		fmt.Fprintf(out, "| %s | %d | %s | %.0f | ±%.0f%% | %.2fx | %.0f | %.0f | %.1f | %.1f | %.0f | %.0f |\n",
			r.name, r.callers, runner.name, median(rate), spread, median(ratio), median(p50), median(p99),
			median(cpu), median(allocs), median(scripts), runner.close())
	}
}

// watchMemory prints what the client holds at five moments of an unbroken load.
func (r race) watchMemory(out io.Writer, duration time.Duration) {
	s := &scope{}
	defer s.close()
	runner := r.start(s, r.contenders[0])
	liveMB() // the first of two collections empties each sync.Pool
	idle := liveMB()
	fmt.Fprintf(out, "\nLive heap and stacks of %d callers over %v, in MB:", r.callers, duration)
	runner.drive(func() {
		for range 5 {
			time.Sleep(duration / 5)
			fmt.Fprintf(out, " %.0f", liveMB()-idle)
		}
	})
	fmt.Fprintln(out)
}
