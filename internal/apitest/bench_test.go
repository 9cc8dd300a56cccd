package apitest

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
)

const mostSlots = 10_000

// withFullSlots runs a benchmark on each store, with all the slots of one subject taken.
func withFullSlots(b *testing.B, lease time.Duration, run func(b *testing.B, l *Limiter, taken []Result)) {
	onEachStore(b, func(b *testing.B, pool Pool, _ func(func(int))) {
		l, taken := build(b, pool, "test", Policy{Concurrent(mostSlots, lease)}), make([]Result, mostSlots)
		atOnce(mostSlots, func(i int) bool { taken[i] = admit(b, l.For("all")); return true })
		b.ReportAllocs()
		run(b, l, taken)
	})
}

func BenchmarkConcurrentRefusal(b *testing.B) {
	withFullSlots(b, hour, func(b *testing.B, l *Limiter, _ []Result) {
		for b.Loop() {
			if allow(b, l, "all").Allowed {
				b.Fatal("admitted beyond the limit")
			}
		}
	})
}

// BenchmarkConcurrentTurnover frees one of 10,000 slots and takes it again.
func BenchmarkConcurrentTurnover(b *testing.B) {
	withFullSlots(b, hour, func(b *testing.B, l *Limiter, taken []Result) {
		for i := 0; b.Loop(); i = (i + 7919) % mostSlots {
			taken[i].Hold(ctx)()
			taken[i] = admit(b, l.For("all"))
		}
	})
}

// BenchmarkHold holds 10,000 results for longer than their lease, and releases
// them together. It reports what a hold keeps in memory, and how long the releases take.
func BenchmarkHold(b *testing.B) {
	const lease = 3 * second
	withFullSlots(b, lease, func(b *testing.B, l *Limiter, taken []Result) {
		releases := make([]func(), mostSlots)
		for b.Loop() {
			heap, goroutines := liveHeap(), runtime.NumGoroutine()
			for i, res := range taken {
				releases[i] = res.Hold(ctx)
			}
			b.ReportMetric(float64(liveHeap()-heap)/mostSlots, "heap-B/hold")
			b.ReportMetric(float64(max(runtime.NumGoroutine()-goroutines, 0))/mostSlots, "goroutines/hold")
			time.Sleep(lease + lease/6)
			require.Zero(b, peek(b, l, "all").Remaining)
			took := timed(func() { atOnce(mostSlots, func(i int) bool { releases[i](); return true }) })
			b.ReportMetric(float64(took.Milliseconds()), "ms/all-releases")
			atOnce(mostSlots, func(i int) bool { taken[i] = admit(b, l.For("all")); return true })
		}
		b.ReportMetric(0, "ns/op") // mostly sleep
	})
}
