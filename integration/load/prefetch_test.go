package load

import (
	"bytes"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// BenchmarkPrefetchRoundTrips counts the script calls for each call at a fixed rate, refunds
// included. The pool is sharded, so that only calls for one subject can share a script call.
func BenchmarkPrefetchRoundTrips(b *testing.B) {
	const warmUp, length = 2 * time.Second, 3 * time.Second
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 9999)
	for _, traffic := range []struct {
		name    string
		subject func() int
	}{
		{"one subject", func() int { return 0 }},
		{"100 tenants", func() int { return rand.IntN(100) }},
		{"Zipf", func() int { return int(zipf.Uint64()) }},
	} {
		for _, perSecond := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s,rate=%d", traffic.name, perSecond), func(b *testing.B) {
				server := redistest.Start(b)
				l := build(b, limiter.Sharded(connect(b, server, 0)), roomy, limiter.WithPrefetch())
				run := func(length time.Duration) (calls int) {
					subjects := make([]string, perSecond*int(length.Seconds()))
					for i := range subjects {
						subjects[i] = strconv.Itoa(traffic.subject())
					}
					offer(perSecond, length, func(i int) {
						if _, err := l.Allow(ctx, subjects[i]); err != nil {
							b.Error(err)
						}
					})
					return len(subjects)
				}
				run(warmUp)
				server.Do("CONFIG", "RESETSTAT")
				calls := run(length)
				b.ReportMetric(float64(server.CommandCount("evalsha"))/float64(calls), "round-trips/call")
			})
		}
	}
}

const (
	workerEnv   = "LIMITER_LOAD_WORKER" // holds the URL, in a process that is a worker
	globalLimit = 10_000                // in a second
	workers     = 8
)

func TestMain(m *testing.M) {
	if url := os.Getenv(workerEnv); url != "" {
		offerToGlobalLimit(url)
		return
	}
	os.Exit(m.Run())
}

// offerToGlobalLimit offers one worker's part of three times the limit. For each
// admission, it prints when its window ends, in Unix milliseconds.
func offerToGlobalLimit(url string) {
	pool, err := limiter.NewPool(url)
	if err != nil {
		log.Fatal(err)
	}
	l, err := limiter.New(pool, "global", limiter.Policy{limiter.Window(globalLimit, time.Second)}, limiter.WithPrefetch())
	if err != nil {
		log.Fatal(err)
	}
	var mu sync.Mutex
	var ends []byte
	offer(3*globalLimit/workers, 10*time.Second, func(int) {
		res, err := l.Allow(ctx, "all")
		if err != nil {
			log.Fatal(err)
		}
		if res.Allowed {
			end := time.Now().Add(res.RefillAfter)
			mu.Lock()
			defer mu.Unlock()
			ends = fmt.Appendln(ends, end.UnixMilli())
		}
	})
	fmt.Print(string(ends))
}

// BenchmarkPrefetchInEightProcesses reports the fewest and the most admissions in a
// window, when three times its limit is offered.
func BenchmarkPrefetchInEightProcesses(b *testing.B) {
	server := redistest.Start(b)
	outputs := make([][]byte, workers)
	var running sync.WaitGroup
	for i := range outputs {
		cmd := exec.CommandContext(b.Context(), os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+server.URL()), os.Stderr
		running.Go(func() {
			var err error
			if outputs[i], err = cmd.Output(); err != nil {
				b.Error(err)
			}
		})
	}
	running.Wait()

	var ends []int
	for _, field := range bytes.Fields(slices.Concat(outputs...)) {
		end, err := strconv.Atoi(string(field))
		require.NoError(b, err)
		ends = append(ends, end)
	}
	admitted := countByWindow(ends)
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(float64(slices.Max(admitted)), "most")
	whole := admitted[:len(admitted)-1] // the run ends in the last window
	b.ReportMetric(float64(slices.Min(whole)), "fewest")
}

// countByWindow counts the ends of each window. Those of one window differ by the delays of their replies.
func countByWindow(ends []int) (counts []int) {
	const halfAWindow = 500
	slices.Sort(ends)
	for len(ends) > 0 {
		count, _ := slices.BinarySearch(ends, ends[0]+halfAWindow)
		counts = append(counts, count)
		ends = ends[count:]
	}
	return counts
}
