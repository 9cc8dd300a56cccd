package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/integration/internal/delay"
	"github.com/limiter/limiter/internal/redistest"
)

const ms = time.Millisecond

var (
	ctx   = context.Background()
	roomy = limiter.Policy{limiter.Window(1e9, time.Hour)}
)

// connect returns NewPool's pool for a server at the given round trip.
func connect(b *testing.B, server *redistest.Server, roundTrip time.Duration) *redis.Pool {
	pool, err := limiter.NewPool("redis://" + delay.Proxy(b, server.Addr, roundTrip))
	require.NoError(b, err)
	b.Cleanup(func() { _ = pool.Close() })
	b.ReportMetric(0, "ns/op") // hides it
	return pool
}

func build(b *testing.B, pool limiter.Pool, policy limiter.Policy, opts ...limiter.Option) *limiter.Limiter {
	l, err := limiter.New(pool, "load", policy, opts...)
	require.NoError(b, err)
	return l
}

// offer starts calls at a fixed rate, however long they take, and waits for them.
func offer(perSecond int, length time.Duration, call func(i int)) {
	var calls sync.WaitGroup
	began, gap := time.Now(), time.Second/time.Duration(perSecond)
	for i := range int(length / gap) {
		time.Sleep(time.Until(began.Add(time.Duration(i) * gap)))
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}

func BenchmarkLatencyAt80ms(b *testing.B) {
	const roundTrip, perSecond, warmUp, length = 80 * ms, 500, 2, 8
	l := build(b, connect(b, redistest.Start(b), roundTrip), roomy)
	took := make([]time.Duration, perSecond*(warmUp+length))
	offer(perSecond, (warmUp+length)*time.Second, func(i int) { took[i] = timeAllow(b, l, i) })
	reportLatency(b, took[perSecond*warmUp:], roundTrip)
}

// BenchmarkLatencyWithPauses makes 500 calls a second at random times, in bursts with pauses between.
func BenchmarkLatencyWithPauses(b *testing.B) {
	const roundTrip, meanGap, bursts, callsInABurst, pause = 30 * ms, 2 * ms, 6, 300, 900 * ms
	l := build(b, connect(b, redistest.Start(b), roundTrip), roomy)
	took := make([]time.Duration, bursts*callsInABurst)
	for burst := range slices.Chunk(took, callsInABurst) {
		var calls sync.WaitGroup
		due := time.Now()
		for i := range burst {
			due = due.Add(time.Duration(rand.ExpFloat64() * float64(meanGap)))
			time.Sleep(time.Until(due))
			calls.Go(func() { burst[i] = timeAllow(b, l, i) })
		}
		calls.Wait()
		time.Sleep(pause)
	}
	reportLatency(b, took[callsInABurst:], roundTrip) // the first burst opens the connections
}

func timeAllow(b *testing.B, l *limiter.Limiter, subject int) time.Duration {
	began := time.Now()
	if _, err := l.Allow(ctx, strconv.Itoa(subject)); err != nil {
		b.Error(err)
	}
	return time.Since(began)
}

func reportLatency(b *testing.B, took []time.Duration, roundTrip time.Duration) {
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2])/float64(roundTrip), "p50-round-trips")
	b.ReportMetric(float64(took[len(took)*99/100])/float64(roundTrip), "p99-round-trips")
}

// BenchmarkOverload offers five times the ceiling of a pool of four connections.
func BenchmarkOverload(b *testing.B) {
	const length, inFlight, perBatch = 10 * time.Second, 2, 48
	for _, c := range []struct{ roundTrip, deadline time.Duration }{{30 * ms, 300 * ms}, {30 * ms, time.Minute}, {150 * ms, 1500 * ms}} {
		roundTrip, deadline, ceiling := c.roundTrip, c.deadline, int(inFlight*perBatch*time.Second/c.roundTrip)
		b.Run(fmt.Sprintf("rtt=%v,deadline=%v", roundTrip, deadline), func(b *testing.B) {
			server := redistest.Start(b)
			pool := connect(b, server, roundTrip)
			pool.MaxActive = 4
			l := build(b, pool, limiter.Policy{limiter.Sliding(10, time.Hour)})
			var served, servedInTime atomic.Int64
			var peak uint64
			memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
			var measuring sync.Mutex
			end := time.Now().Add(length)
			offer(5*ceiling, length, func(i int) {
				ctx, cancel := context.WithTimeout(ctx, deadline)
				defer cancel()
				if _, err := l.Allow(ctx, strconv.Itoa(i)); err == nil {
					if served.Add(1); time.Now().Before(end) {
						servedInTime.Add(1)
					}
				}
				if i%1000 == 0 {
					measuring.Lock()
					defer measuring.Unlock()
					metrics.Read(memory)
					peak = max(peak, memory[0].Value.Uint64()+memory[1].Value.Uint64())
				}
			})
			charged := server.Do("DBSIZE").(int64) // each call has its own subject
			b.ReportMetric(100*float64(servedInTime.Load())/float64(ceiling)/length.Seconds(), "%-of-ceiling")
			b.ReportMetric(100*float64(charged-served.Load())/float64(charged), "%-charged-untold")
			b.ReportMetric(float64(peak)/1e6, "peak-MB")
		})
	}
}

// BenchmarkFlood counts the failures of 60 other subjects beside a flood of refused calls.
func BenchmarkFlood(b *testing.B) {
	beside := func(b *testing.B, perSecond int, flood func(), other func(subject string) error) {
		var failed atomic.Int64
		var flooding sync.WaitGroup
		flooding.Go(func() { offer(perSecond, 5*time.Second, func(int) { flood() }) })
		time.Sleep(2 * time.Second)
		offer(20, 3*time.Second, func(i int) {
			if other(strconv.Itoa(i)) != nil {
				failed.Add(1)
			}
		})
		flooding.Wait()
		b.ReportMetric(float64(failed.Load()), "others-failed")
	}
	b.Run("Issue", func(b *testing.B) {
		codes, err := limiter.NewCodes(connect(b, redistest.Start(b), 5*ms), "load", limiter.CodesConfig{Secrets: [][]byte{make([]byte, 32)}})
		require.NoError(b, err)
		issue := func(to string) error {
			_, err := codes.Issue(ctx, limiter.Target{To: to})
			return err
		}
		beside(b, 4000, func() { _ = issue("flood") }, issue)
	})
	b.Run("AllowN", func(b *testing.B) {
		l := build(b, connect(b, redistest.Start(b), 5*ms), limiter.Policy{limiter.Sliding(5000, time.Hour)})
		beside(b, 1000, func() { _, _ = l.AllowN(ctx, "flood", 4000) }, func(subject string) error {
			_, err := l.Allow(ctx, subject)
			return err
		})
	})
}

// BenchmarkRecovery reports the worst time from Redis's return until a call is
// served, after outages of ten lengths.
func BenchmarkRecovery(b *testing.B) {
	for _, fault := range []struct {
		name       string
		begin, end func(*redistest.Server)
	}{
		{"killed", (*redistest.Server).Kill, (*redistest.Server).Restart},
		{"hung", func(s *redistest.Server) { s.Signal(syscall.SIGSTOP) }, func(s *redistest.Server) { s.Signal(syscall.SIGCONT) }},
	} {
		b.Run(fault.name, func(b *testing.B) {
			server := redistest.Start(b)
			l := build(b, connect(b, server, 5*ms), roomy, limiter.WithTimeout(250*ms))
			served := func() bool {
				time.Sleep(2 * ms)
				_, err := l.Allow(ctx, "alice")
				return err == nil
			}
			var worst time.Duration
			for length := 400 * ms; length < 1500*ms; length += 110 * ms {
				fault.begin(server)
				for began := time.Now(); time.Since(began) < length; {
					served()
				}
				fault.end(server)
				began := time.Now()
				for !served() {
					require.Less(b, time.Since(began), time.Minute)
				}
				worst = max(worst, time.Since(began))
			}
			b.ReportMetric(float64(worst/ms), "worst-ms")
		})
	}
}

// BenchmarkMarkers makes 10,000 settlements a second, and reports the most markers that Redis has at once.
func BenchmarkMarkers(b *testing.B) {
	const perSecond, length, subjects = 10_000, 6 * time.Second, 1000
	server := redistest.Start(b)
	l := build(b, connect(b, server, 0), roomy)
	var offering sync.WaitGroup
	var done atomic.Bool
	offering.Go(func() {
		defer done.Store(true)
		offer(perSecond, length, func(i int) {
			subject := strconv.Itoa(i % subjects)
			res, err := l.AllowN(ctx, subject, 100)
			if err := errors.Join(err, res.Settle(ctx, l.For(subject).Cost(70))); err != nil {
				b.Error(err)
			}
		})
	})
	var mostKeys int64
	for ; !done.Load(); time.Sleep(10 * ms) {
		mostKeys = max(mostKeys, server.Do("DBSIZE").(int64))
	}
	offering.Wait()
	b.ReportMetric(float64(mostKeys-subjects), "markers")
}
