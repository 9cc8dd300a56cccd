package load

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// BenchmarkWaitOnASmallBucket has eight waiters in two pools. It reports the share of the
// rate that they get after a second, and the most that they have ever had of what the bucket allowed.
func BenchmarkWaitOnASmallBucket(b *testing.B) {
	const perSecond, warmUp, length = 100, time.Second, 10 * time.Second
	for _, roundTrip := range []time.Duration{5 * ms, 30 * ms} {
		b.Run(fmt.Sprint("rtt=", roundTrip), func(b *testing.B) {
			server := redistest.Start(b)
			var mu sync.Mutex
			var admitted []time.Duration
			var waiters sync.WaitGroup
			began := time.Now()
			for range 2 {
				l := build(b, connect(b, server, roundTrip), limiter.Policy{limiter.Bucket(perSecond, time.Second, 1)})
				for range 4 {
					waiters.Go(func() {
						for time.Since(began) < warmUp+length {
							if _, err := l.Wait(ctx, "all"); err != nil {
								b.Error(err)
								return
							}
							mu.Lock()
							admitted = append(admitted, time.Since(began))
							mu.Unlock()
						}
					})
				}
			}
			waiters.Wait()

			first, _ := slices.BinarySearch(admitted, warmUp)
			last, _ := slices.BinarySearch(admitted, warmUp+length)
			b.ReportMetric(100*float64(last-first)/(perSecond*length.Seconds()), "%-of-rate")
			var most float64
			for i, at := range admitted {
				most = max(most, float64(i+1)/(1+perSecond*at.Seconds()))
			}
			b.ReportMetric(100*most, "%-of-bound")
		})
	}
}
