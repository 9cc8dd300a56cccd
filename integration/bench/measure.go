package main

import (
	"context"
	"fmt"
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

// A load is the traffic of one run.
type load struct {
	callers, subjects int
	refused           bool // whether calls are to be refused, or admitted
}

// A sample is what one run measured.
type sample struct {
	rate     float64 // decisions a second
	p50, p99 float64 // microseconds
	cpu      float64 // Redis's, in microseconds a decision
	allocs   float64 // a decision
	scripts  float64 // script calls a second
	bytes    float64 // Redis's memory for each subject
	heap     float64 // the client's live heap and stacks in mid-run, in MB
}

// info returns a number from INFO, or 0 if it is not there.
func info(server *redistest.Server, field string) float64 {
	found := regexp.MustCompile(`\n` + field + `([\d.]+)`).FindSubmatch(server.Do("INFO", "everything").([]byte))
	if found == nil {
		return 0
	}
	return must(strconv.ParseFloat(string(found[1]), 64))
}

type totals struct{ cpu, scripts, allocs float64 }

func readTotals(server *redistest.Server) totals {
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return totals{
		cpu:     info(server, "used_cpu_sys:") + info(server, "used_cpu_user:"),
		scripts: info(server, "cmdstat_evalsha:calls="), allocs: float64(mem.Mallocs),
	}
}

// measure empties Redis, has c decide once for every subject, and then times it.
func measure(server *redistest.Server, c contender, l load, duration time.Duration) sample {
	server.Do("FLUSHALL", "SYNC")
	subjects := make([]string, l.subjects)
	for i := range subjects {
		subjects[i] = fmt.Sprintf("+86135%08d", i)
	}
	s := &scope{}
	defer s.close()
	decide := c.open(s, server.Addr)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	var group sync.WaitGroup
	for caller := range 64 {
		group.Go(func() {
			for i := caller; i < len(subjects); i += 64 {
				must(decide(ctx, subjects[i]))
			}
		})
	}
	group.Wait()

	var timing, done atomic.Bool
	var decisions atomic.Int64
	latencies := make([][]float64, l.callers)
	for caller := range l.callers {
		group.Go(func() {
			var n int64
			// A prime stride leaves no order for a cache to exploit.
			for i := caller * len(subjects) / l.callers * 7919; !done.Load(); i += 7919 {
				timed, began := timing.Load(), time.Time{}
				if n%16 == 0 {
					began = time.Now()
				}
				if must(decide(ctx, subjects[i%len(subjects)])) == l.refused {
					log.Fatalf("%s gave the wrong answer", c.name)
				}
				if timed {
					if n++; !began.IsZero() {
						latencies[caller] = append(latencies[caller], time.Since(began).Seconds()*1e6)
					}
				}
			}
			decisions.Add(n)
		})
	}
	time.Sleep(duration / 4)
	heap := liveMB()
	before, began := readTotals(server), time.Now()
	timing.Store(true)
	time.Sleep(duration)
	done.Store(true)
	group.Wait()
	elapsed, after := time.Since(began).Seconds(), readTotals(server)

	all, n := append(slices.Concat(latencies...), 0), float64(decisions.Load())
	slices.Sort(all)
	return sample{
		rate: n / elapsed, p50: all[len(all)/2], p99: all[len(all)*99/100],
		cpu: (after.cpu - before.cpu) * 1e6 / n, allocs: (after.allocs - before.allocs) / n,
		scripts: (after.scripts - before.scripts) / elapsed, heap: heap,
		bytes: freedByFlush(server, s) / float64(l.subjects),
	}
}

func liveMB() float64 {
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc+mem.StackInuse) / 1e6
}

// freedByFlush returns the memory that Redis's keys take. The clients go
// first, since their buffers count as used memory.
func freedByFlush(server *redistest.Server, clients *scope) float64 {
	clients.close()
	for info(server, "connected_clients:") > 1 {
		time.Sleep(time.Millisecond)
	}
	full := info(server, "used_memory:")
	server.Do("FLUSHALL", "SYNC")
	return full - info(server, "used_memory:")
}
