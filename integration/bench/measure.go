package main

import (
	"context"
	"log"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/redistest"
)

// A load is the traffic of a race.
type load struct {
	callers  int
	subjects []string
	refused  bool // whether calls are to be refused, or admitted
}

// A runner is a contender that is open, on a server of its own, and has seen every subject.
type runner struct {
	load
	name    string
	server  *redistest.Server
	clients scope
	decide  decider
	places  []int // where each caller is among the subjects
}

func (l load) start(s *scope, c contender) *runner {
	l.subjects = l.subjects[:len(l.subjects)/max(c.fewer, 1)]
	r := &runner{load: l, name: c.name, server: redistest.Start(s), places: make([]int, l.callers)}
	s.Cleanup(r.clients.close)
	r.server.Do("FLUSHALL", "SYNC") // a command's first use takes memory, which close must not count
	r.decide = c.open(&r.clients, r.server.Addr)
	for caller := range r.places {
		r.places[caller] = caller * len(l.subjects) / l.callers
	}
	var group sync.WaitGroup
	for caller := range 64 {
		group.Go(func() {
			for i := caller; i < len(l.subjects); i += 64 {
				must(r.decide(context.Background(), l.subjects[i]))
			}
		})
	}
	group.Wait()
	return r
}

// drive has every caller decide until meanwhile returns. It times one call in 16, up to a bound.
func (r *runner) drive(meanwhile func()) (decisions float64, microseconds []float64) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var done atomic.Bool
	var total atomic.Int64
	var group sync.WaitGroup
	latencies := make([][]float64, r.callers)
	for caller, first := range r.places {
		group.Go(func() {
			i := first
			for ; !done.Load(); i++ {
				var began time.Time
				if (i+caller)%16 == 0 && len(latencies[caller]) < 500 {
					began = time.Now()
				}
				// A prime stride leaves no order for a cache to exploit.
				if must(r.decide(ctx, r.subjects[i*7919%len(r.subjects)])) == r.refused {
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
	group.Wait()
	return float64(total.Load()), slices.Concat(latencies...)
}

// A sample is what one turn measured.
type sample struct {
	rate     float64 // decisions a second
	p50, p99 float64 // microseconds
	cpu      float64 // Redis's, in microseconds a decision
	allocs   float64 // a decision
	scripts  float64 // script calls a second
}

func (r *runner) turn(duration time.Duration) sample {
	before, began := readTotals(r.server), time.Now()
	n, latencies := r.drive(func() { time.Sleep(duration) })
	ended, after := time.Now(), readTotals(r.server)
	elapsed := ended.Sub(began).Seconds()
	return sample{
		rate: n / elapsed, p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99),
		cpu: (after.cpu - before.cpu) * 1e6 / n, allocs: (after.allocs - before.allocs) / n,
		scripts: (after.scripts - before.scripts) / elapsed,
	}
}

func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

type totals struct{ cpu, scripts, allocs float64 }

func readTotals(server *redistest.Server) totals {
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return totals{
		cpu:     info(server, "cpu", "used_cpu_sys:", "used_cpu_user:"),
		scripts: info(server, "commandstats", "cmdstat_evalsha:calls="), allocs: float64(mem.Mallocs),
	}
}

// info returns the sum of some numbers in a section of INFO.
func info(server *redistest.Server, section string, fields ...string) (sum float64) {
	text := server.Do("INFO", section).([]byte)
	for _, field := range fields {
		if found := regexp.MustCompile(`\n` + field + `([\d.]+)`).FindSubmatch(text); found != nil {
			sum += must(strconv.ParseFloat(string(found[1]), 64))
		}
	}
	return sum
}

// close ends the runner, and returns Redis's memory for each subject.
func (r *runner) close() (bytes float64) {
	// The clients go first, since their buffers count as used memory.
	for r.clients.close(); info(r.server, "clients", "connected_clients:") > 1; {
		time.Sleep(time.Millisecond)
	}
	full := info(r.server, "memory", "used_memory:")
	r.server.Do("FLUSHALL", "SYNC")
	return (full - info(r.server, "memory", "used_memory:")) / float64(len(r.subjects))
}

// liveMB returns this process's live heap and stacks.
func liveMB() float64 {
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc+mem.StackInuse) / 1e6
}
