package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/integration/internal/delay"
	"github.com/limiter/limiter/internal/redistest"
)

// A sample is what one turn measured.
type sample struct {
	rate     float64 // decisions a second
	perCPU   float64 // decisions for each second of Redis's CPU time
	p50, p99 float64 // microseconds
	allocs   float64 // for one decision
	scripts  float64 // script calls a second
}

// A row is a contender's medians over its turns.
type row struct {
	contender
	sample
	spread          float64 // half the interquartile range of the rate, in percent
	ratio, cpuRatio float64 // the first contender's rate and perCPU over this one's
	bytes           float64 // Redis's memory for each subject
}

// run has the contenders take short turns, so that all meet the same changes
// in the machine's speed.
func (r race) run(shared *sharedCluster, set settings) (rows []row) {
	s := &scope{}
	defer s.close()
	var runners []*runner
	for _, c := range r.contenders {
		runners = append(runners, r.start(s, shared, c))
	}
	// Slow calls need longer turns, and so get fewer.
	stretch := 1
	switch {
	case r.pause > 0: // neither of two contenders is then idle for a second, after which connections get a PING
		stretch = 4
	case r.roundTrip > time.Millisecond:
		stretch = 6
	}
	samples := make([][]sample, len(runners))
	for round := range max(set.rounds/stretch, 1) {
		for turn := range runners {
			i := (round + turn) % len(runners)
			samples[i] = append(samples[i], runners[i].turn(set.turn*time.Duration(stretch)))
		}
	}

	for i, runner := range runners {
		var rate, ratio, perCPU, cpuRatio, p50, p99, allocs, scripts []float64
		for round, s := range samples[i] {
			rate, ratio = append(rate, s.rate), append(ratio, divide(samples[0][round].rate, s.rate))
			perCPU, cpuRatio = append(perCPU, s.perCPU), append(cpuRatio, divide(samples[0][round].perCPU, s.perCPU))
			p50, p99 = append(p50, s.p50), append(p99, s.p99)
			allocs, scripts = append(allocs, s.allocs), append(scripts, s.scripts)
		}
		median := func(values []float64) float64 { return quantile(values, 0.5) }
		rows = append(rows, row{
			contender: r.contenders[i],
			sample:    sample{median(rate), median(perCPU), median(p50), median(p99), median(allocs), median(scripts)},
			spread:    50 * divide(quantile(rate, 0.75)-quantile(rate, 0.25), median(rate)),
			ratio:     median(ratio), cpuRatio: median(cpuRatio), bytes: runner.bytesPerSubject(),
		})
		if r.pause > 0 { // the pauses set the rate
			rows[i].ratio = 0
		}
	}
	return rows
}

// A runner is a contender that is open, and has seen every subject.
type runner struct {
	load
	name    string
	servers servers
	clients scope
	decide  decider
	places  []int // where each caller is among the subjects
}

func (l load) start(s *scope, shared *sharedCluster, c contender) *runner {
	l.subjects = l.subjects[:len(l.subjects)/max(c.fewer, 1)]
	r := &runner{load: l, name: c.name, places: make([]int, l.callers)}
	switch l.topology {
	case single, sharded:
		r.servers = servers{redistest.Start(s)}
		r.servers.flush() // a command's first use takes memory, which bytesPerSubject must not count
	case clustered:
		r.servers = shared.start()
		s.Cleanup(r.servers.flush)
	}
	t := target{topology: l.topology}
	if r.servers != nil {
		t.addr = r.servers[0].Addr
	}
	if l.roundTrip > 0 {
		t.addr = delay.Proxy(s, t.addr, l.roundTrip)
	}
	s.Cleanup(r.clients.close)
	r.decide = c.open(&r.clients, t)

	for caller := range r.places {
		r.places[caller] = caller * len(l.subjects) / l.callers
	}
	var group sync.WaitGroup
	callers := min(max(l.callers, 64), 512)
	for caller := range callers {
		group.Go(func() {
			for i := caller; i < len(l.subjects); i += callers {
				must(r.decide(context.Background(), r.call(i)))
			}
		})
	}
	group.Wait()
	return r
}

func (r *runner) call(index int) call {
	c := call{subject: r.subjects[index], index: index, cost: 1}
	if r.maxCost > 0 {
		c.cost += rand.IntN(r.maxCost)
	}
	return c
}

// picker returns a function that gives the index of the subject of one caller's call i.
func (r *runner) picker() func(i int) int {
	if r.zipf > 0 {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), r.zipf, 1, uint64(len(r.subjects)-1))
		return func(int) int { return int(zipf.Uint64()) }
	}
	// A prime stride leaves no order for a cache to exploit.
	return func(i int) int { return i * 7919 % len(r.subjects) }
}

// drive has every caller decide until meanwhile returns. It times one call in
// 16, up to a bound, or every call if callers pause.
func (r *runner) drive(meanwhile func()) (decisions float64, microseconds []float64) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var done atomic.Bool
	var total atomic.Int64
	var group sync.WaitGroup
	wake := make(chan struct{})
	latencies := make([][]float64, r.callers)
	for caller, first := range r.places {
		group.Go(func() {
			i, pick := first, r.picker()
			for ; !done.Load() && r.rest(wake); i++ {
				var began time.Time
				if r.pause > 0 || (i+caller)%16 == 0 && len(latencies[caller]) < 500 {
					began = time.Now()
				}
				if must(r.decide(ctx, r.call(pick(i)))) == r.refused {
					log.Panicf("%s gave the wrong answer", r.name)
				}
				if !began.IsZero() {
					latencies[caller] = append(latencies[caller], time.Since(began).Seconds()*1e6)
				}
			}
			r.places[caller] = i
			total.Add(int64(i - first))
		})
	}
	meanwhile()
	done.Store(true)
	close(wake)
	group.Wait()
	return float64(total.Load()), slices.Concat(latencies...)
}

// rest pauses for a random time, so that calls arrive independently of each
// other. It reports false if it is woken first.
func (r *runner) rest(wake <-chan struct{}) bool {
	if r.pause == 0 {
		return true
	}
	select {
	case <-wake:
		return false
	case <-time.After(time.Duration(rand.ExpFloat64() * float64(r.pause))):
		return true
	}
}

func (r *runner) turn(duration time.Duration) sample {
	before, began := r.totals(), time.Now()
	n, latencies := r.drive(func() { time.Sleep(duration) })
	elapsed := time.Since(began).Seconds()
	after := r.totals()
	cpu := after.cpu - before.cpu
	if cpu < elapsed/100 { // Redis was idle, and this is only its housekeeping
		cpu = 0
	}
	return sample{
		rate: n / elapsed, perCPU: divide(n, cpu),
		p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99),
		allocs: divide(after.allocs-before.allocs, n), scripts: (after.scripts - before.scripts) / elapsed,
	}
}

type totals struct{ cpu, scripts, allocs float64 }

func (r *runner) totals() totals {
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return totals{
		cpu:     r.servers.cpuSeconds(),
		scripts: r.servers.info("commandstats", "cmdstat_evalsha:calls="), allocs: float64(mem.Mallocs),
	}
}

// bytesPerSubject ends the runner, and returns Redis's memory for each subject.
// It returns 0 unless the runner has a server of its own.
func (r *runner) bytesPerSubject() float64 {
	if len(r.servers) != 1 {
		return 0
	}
	r.clients.close() // their buffers count as used memory
	waitUntil("the clients have gone", func() bool { return r.servers.info("clients", "connected_clients:") == 1 })
	full := r.servers.info("memory", "used_memory:")
	r.servers.flush()
	return (full - r.servers.info("memory", "used_memory:")) / float64(len(r.subjects))
}

// watchHeap reports what the client holds at five moments of an unbroken load.
func watchHeap(r race, set settings) string {
	liveMB := func() float64 {
		runtime.GC()
		var mem runtime.MemStats
		runtime.ReadMemStats(&mem)
		return float64(mem.HeapAlloc+mem.StackInuse) / 1e6
	}
	s := &scope{}
	defer s.close()
	runner, duration := r.start(s, nil, r.contenders[0]), time.Duration(set.rounds)*set.turn
	liveMB() // the first of two collections empties each sync.Pool
	idle := liveMB()
	text := fmt.Sprintf("Live heap and stacks of %d callers over %v, in MB:", r.callers, duration)
	runner.drive(func() {
		for range 5 {
			time.Sleep(duration / 5)
			text += fmt.Sprintf(" %.0f", liveMB()-idle)
		}
	})
	return text
}

func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// divide returns a over b, or 0 if b is 0.
func divide(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}
