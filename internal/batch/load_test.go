package batch

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/driver"
)

func TestBatchesInFlightFollowTheRoundTripAndThePool(t *testing.T) {
	for _, c := range []struct {
		roundTrip time.Duration
		pool      driver.Stats
		want      int
	}{
		{ms / 2, driver.Stats{MaxActive: 128, MaxIdle: 32}, 2},
		{5 * ms, driver.Stats{MaxActive: 128, MaxIdle: 32}, 10},
		{80 * ms, driver.Stats{MaxIdle: 100}, 32},
		{80 * ms, driver.Stats{MaxActive: 10, MaxIdle: 10}, 5},
		{80 * ms, driver.Stats{MaxActive: 128, MaxIdle: 3}, 3},
		{80 * ms, driver.Stats{}, 2},
	} {
		inBubble(t, func(t *testing.T, f *fake) {
			f.pool = c.pool
			f.set(network{roundTrip: c.roundTrip})
			paced(1000, c.roundTrip/50, func(int) report { return f.call(2 * second) })
			assert.Equal(t, c.want, f.count(&f.mostInFlight), c)
		})
	}
}

func TestACallOnADistantServerTakesAboutOneRoundTrip(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		for _, roundTrip := range []time.Duration{ms / 5, 80 * ms} { // so the server also moves away
			f.set(network{roundTrip: roundTrip})
			reports := paced(2500, 2*ms, func(int) report { return f.call(2 * second) })[1500:]
			slices.SortFunc(reports, func(a, b report) int { return int(a.took - b.took) })
			assert.LessOrEqual(t, reports[500].took, roundTrip*115/100)
			assert.LessOrEqual(t, reports[990].took, roundTrip*140/100)
		}
	})
}

func TestOverloadServesTheCeilingAndChargesNobodyElse(t *testing.T) {
	const weight, length = 16, 5 * second
	for name, c := range map[string]struct {
		network
		maxActive         int
		timeout, deadline time.Duration
		ceiling           int // calls a second
	}{
		"by the timeout":           {network{roundTrip: 30 * ms}, 4, 300 * ms, time.Hour, 800},
		"by the caller's deadline": {network{roundTrip: 30 * ms}, 4, 2 * second, 300 * ms, 800},
		"with a tight timeout":     {network{roundTrip: 30 * ms}, 4, 50 * ms, time.Hour, 800},
		"with a slow Redis":        {network{roundTrip: 30 * ms, perJob: 2 * ms}, 128, 300 * ms, time.Hour, 500},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake) {
				f.pool.MaxActive = c.maxActive
				f.set(c.network)
				servable := c.ceiling * int(length/second)
				reports := paced(5*servable, length/time.Duration(5*servable), func(i int) report {
					ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
					defer cancel()
					r := send(ctx, f.Client, Call[*job]{Weight: weight, SubjectHash: uint64(i), Timeout: c.timeout})
					if r.err != nil && c.deadline < c.timeout {
						assert.Equal(t, ctx.Err(), r.err)
					}
					assert.LessOrEqual(t, r.took, min(c.timeout, c.deadline)+ms)
					return r
				})
				sum := count(t, reports)
				assert.Greater(t, sum.served, servable*95/100)
				assert.Less(t, sum.chargedUntold, sum.served/100)
				assert.Zero(t, sum.opened)
			})
		})
	}
}

func TestAMissingScriptIsLoadedUnderOverload(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		var loaded atomic.Bool
		f.pool.MaxActive = 4
		f.set(network{roundTrip: 30 * ms, reply: func(c driver.Command) error {
			if loaded.CompareAndSwap(false, c.Args[0] == "EVAL"); !loaded.Load() {
				return driver.ReplyError("NOSCRIPT")
			}
			return nil
		}})
		reports := paced(8000, ms/4, func(i int) report {
			if i%2000 == 0 {
				loaded.Store(false)
			}
			return send(t.Context(), f.Client, Call[*job]{Weight: 16, SubjectHash: uint64(i), Timeout: 300 * ms})
		})
		assert.Greater(t, count(t, reports).served, 1500, "of a ceiling of 1,600")
	})
}

func TestOneStallShedsNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{roundTrip: ms / 2})
		time.AfterFunc(100*ms, func() { f.locked(func() { f.busyUntil = time.Now().Add(1200 * ms) }) })
		assert.Equal(t, tally{served: 2000}, count(t, paced(2000, ms, func(int) report { return f.call(2 * second) })))
	})
}

func TestAFloodDoesNotStarveOthers(t *testing.T) {
	for name, flood := range map[string]func(i int) Call[*job]{
		"one subject":                    func(int) Call[*job] { return Call[*job]{Weight: 12} },
		"heavy calls for many subjects":  func(i int) Call[*job] { return Call[*job]{Weight: 254, SubjectHash: uint64(i)} },
		"another limiter":                func(i int) Call[*job] { return Call[*job]{Weight: 12, SubjectHash: uint64(i), Owner: 1} },
		"another limiter's heavy calls":  func(i int) Call[*job] { return Call[*job]{Weight: 254, SubjectHash: uint64(i), Owner: 1} },
		"several limiters, each its own": func(i int) Call[*job] { return Call[*job]{Weight: 12, SubjectHash: uint64(i), Owner: uint64(1 + i%8)} },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake) {
				f.pool.MaxActive = 4
				f.set(network{roundTrip: 30 * ms})
				reports := paced(8000, ms/2, func(i int) report {
					call := flood(i)
					if i%50 == 0 {
						call = Call[*job]{Weight: 12, SubjectHash: uint64(i + 1e6)}
					}
					call.Timeout = 500 * ms
					return send(t.Context(), f.Client, call)
				})
				for i := 0; i < len(reports); i += 50 {
					require.NoError(t, reports[i].err)
					require.Less(t, reports[i].took, 150*ms)
				}
				assert.Greater(t, count(t, reports).failed, 2000)
			})
		})
	}
}

func TestOneSubjectsCallsKeepTheirOrderInALongQueue(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		var order []any
		f.set(network{roundTrip: 30 * ms, reply: func(c driver.Command) error {
			f.locked(func() { order = append(order, c.Args[2:]...) })
			return nil
		}})
		f.pool.MaxActive = 4
		reports := paced(500, ms/7, func(i int) report { return send(t.Context(), f.Client, Call[*job]{Weight: 1 + i%20}) })
		require.Len(t, order, 500)
		for i, r := range reports {
			require.Same(t, r.job, order[i], i)
		}
	})
}

func TestAHeavyCallIsServedAmongManyLightOnes(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.pool.MaxActive = 4
		f.set(network{roundTrip: 10 * ms})
		var stop atomic.Bool
		defer stop.Store(true)
		for i := range uint64(512) {
			go func() {
				for !stop.Load() {
					send(context.Background(), f.Client, Call[*job]{Weight: 4, SubjectHash: i})
				}
			}()
		}
		time.Sleep(200 * ms)
		r := send(t.Context(), f.Client, Call[*job]{Weight: 600, SubjectHash: 512})
		assert.NoError(t, r.err)
		assert.Less(t, r.took, 500*ms)
	})
}

// floodWith makes four times as many calls as can be served, each of one kind but every 50th.
func floodWith(t *testing.T, f *fake, updates bool, timeout time.Duration) (flood, others []report) {
	f.pool.MaxActive = 4
	f.set(network{roundTrip: 30 * ms})
	reports := paced(8000, ms/4, func(i int) report {
		isOther := i%50 == 0
		return send(t.Context(), f.Client, Call[*job]{Weight: 12, Timeout: timeout, Update: updates != isOther})
	})
	for i, r := range reports {
		if i%50 == 0 {
			others = append(others, r)
		} else {
			flood = append(flood, r)
		}
	}
	return flood, others
}

func TestAFloodOfOneKindShedsNoneOfTheOther(t *testing.T) {
	for _, updates := range []bool{false, true} {
		for _, timeout := range []time.Duration{70 * ms, 500 * ms} {
			inBubble(t, func(t *testing.T, f *fake) {
				flood, others := floodWith(t, f, updates, timeout)
				assert.Greater(t, count(t, flood).failed, 4000)
				assert.False(t, slices.ContainsFunc(flood, func(r report) bool { return r.job.runs.Load() == 0 && !r.notRun }), "a shed call knows that it did not run")
				assert.Equal(t, tally{served: len(others)}, count(t, others), "a flood of updates: %v, timeout %v", updates, timeout)
			})
		}
	}
}

func TestABatchTakesUpdatesFirstAndKeepsAQuarterForDecisions(t *testing.T) {
	for _, c := range []struct{ updates, decisions, wantUpdates, wantDecisions int }{
		{300, 300, 144, 48}, {300, 10, 182, 10}, {10, 300, 10, 182}, {300, 0, 192, 0},
	} {
		inBubble(t, func(t *testing.T, f *fake) {
			var first []string
			f.set(network{reply: func(command driver.Command) error {
				f.locked(func() {
					if len(command.Args)-2 == batchWeight && first == nil {
						for _, j := range command.Args[2:] {
							first = append(first, j.(*job).key)
						}
					}
				})
				return nil
			}})
			var calls []Call[*job]
			for range c.decisions {
				calls = append(calls, Call[*job]{Job: &job{key: "decision"}})
			}
			for range c.updates {
				calls = append(calls, Call[*job]{Job: &job{key: "update"}, Update: true})
			}
			f.together(calls...)
			want := append(slices.Repeat([]string{"update"}, c.wantUpdates), slices.Repeat([]string{"decision"}, c.wantDecisions)...)
			assert.Equal(t, want, first, c)
		})
	}
}

func TestWhenShardedAnUpdateSharesNoScriptCall(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		calls := []Call[*job]{{}, {Update: true}, {}, {Update: true}}
		f.together(calls...)
		assert.Equal(t, [][]int{{4}}, f.batches())
		f.shards.oneTagOnly.Store(true)
		f.together(calls...)
		assert.Equal(t, [][]int{{1, 1, 2}}, f.batches())
	})
}
