package batch

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/driver"
)

// recovery returns how long calls go on failing.
func (f *fake) recovery(timeout time.Duration) time.Duration {
	began := time.Now()
	for f.call(timeout).err != nil && time.Since(began) < time.Minute {
		time.Sleep(5 * ms)
	}
	return time.Since(began)
}

func TestAnOutageOpensFailsFastAndEndsWithinASecond(t *testing.T) {
	for name, outage := range map[string]network{
		"refused":                   refusing,
		"silent":                    {silent: true},
		"a dial that hangs":         {silent: true, dial: time.Hour},
		"a dial that times out":     {dial: 30 * ms, dialErr: context.DeadlineExceeded},
		"silent, with a full pool":  {silent: true, full: true},
		"refused, with a full pool": {dialErr: refusing.dialErr, full: true},
	} {
		for _, lazy := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fake) {
					f.pool.Lazy = lazy
					f.set(outage)
					first := f.call(second)
					assert.ErrorIs(t, first.err, ErrOutage)
					assert.LessOrEqual(t, first.took, second)

					for _, r := range paced(1000, 10*ms, func(int) report { return f.call(second) }) {
						require.ErrorIs(t, r.err, ErrOutage)
						require.LessOrEqual(t, r.took, probeGrace)
					}
					assert.Less(t, f.count(&f.probes), 110)
					f.set(network{})
					assert.Less(t, f.recovery(second), second)
				})
			})
		}
	}
}

func TestTheFirstCallAfterAnIdlePeriodTriesRedis(t *testing.T) {
	for _, outage := range []network{refusing, {silent: true}} {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(outage)
			require.ErrorIs(t, f.call(second).err, ErrOutage)
			f.set(network{roundTrip: 50 * ms})
			time.Sleep(second)
			assert.NoError(t, f.call(second).err)
		})
	}
}

func TestOldSilenceIsNoEvidence(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{silent: true})
		require.ErrorIs(t, f.call(100*ms).err, ErrOutage)
		time.Sleep(time.Minute)
		f.set(network{turn: second, roundTrip: 2 * second})
		assert.NotErrorIs(t, f.call(100*ms).err, ErrOutage)
	})
}

func TestSilenceOpensOnlyTheTimeoutsThatItOutlasts(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{roundTrip: 300 * ms})
		assert.ErrorIs(t, f.call(50*ms).err, ErrOutage)
		assert.NoError(t, f.call(2*second).err)

		f.set(network{silent: true})
		reports := paced(300, 10*ms, func(i int) report { return f.call([]time.Duration{50 * ms, 2 * second}[i%2]) })
		assert.Equal(t, 300, count(t, reports).opened)
		assert.Equal(t, 50*ms, reports[0].took)
		assert.Equal(t, 2*second, reports[1].took)
		assert.LessOrEqual(t, reports[20].took, probeGrace)
		assert.LessOrEqual(t, reports[299].took, probeGrace)
	})
}

func TestCallsWithALongTimeoutDoNotHoldUpRecovery(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{silent: true})
		for range minInFlight {
			go f.call(time.Minute)
			time.Sleep(ms)
		}
		require.ErrorIs(t, f.call(100*ms).err, ErrOutage)
		f.set(network{})
		assert.Less(t, f.recovery(100*ms), second)
	})
}

func TestAServerThatAnswersOnlyPingIsSilent(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{perJob: time.Hour})
		go f.call(2 * second)
		synctest.Wait() // so that it is in flight before the others
		reports := paced(100, 20*ms, func(int) report { return f.call(100 * ms) })
		assert.Equal(t, 100, count(t, reports).opened)
	})
}

func TestARejectionNeverOpens(t *testing.T) {
	noAuth := driver.ReplyError("NOAUTH Authentication required.")
	badCertificate := errors.New("remote error: tls: bad certificate")
	for name, c := range map[string]struct {
		network
		want string
	}{
		"a reply":               {network{reply: replying(string(noAuth))}, "password"},
		"a dial":                {network{dialErr: badCertificate}, "certificate"},
		"a pool with no driver": {network{dialErr: driver.ErrNoConnections}, "embed"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake) {
				f.set(c.network)
				for _, r := range paced(100, ms, func(int) report { return f.call(second) }) {
					require.ErrorContains(t, r.err, c.want)
					require.NotErrorIs(t, r.err, ErrOutage)
				}
			})
		})
	}

	t.Run("a broken connection, and then a rejected probe", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(network{reply: func(driver.Command) error {
				f.set(network{dialErr: noAuth})
				return io.EOF
			}})
			err := f.call(second).err
			assert.ErrorContains(t, err, "password")
			assert.NotErrorIs(t, err, ErrOutage)
		})
	})

	t.Run("one that takes longer than the timeout", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(network{dial: 150 * ms, dialErr: noAuth})
			reports := paced(200, 10*ms, func(int) report { return f.call(100 * ms) })
			assert.Zero(t, count(t, reports[20:]).opened, "after the first has arrived")
			f.set(network{silent: true})
			assert.Positive(t, count(t, paced(100, 10*ms, func(int) report { return f.call(100 * ms) })).opened)
		})
	})

	t.Run("one that ends an outage", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(refusing)
			require.ErrorIs(t, f.call(second).err, ErrOutage)
			f.set(network{dialErr: noAuth})
			assert.NotErrorIs(t, f.call(second).err, ErrOutage)
		})
	})
}

func TestAFullPoolIsNoOutage(t *testing.T) {
	for _, lazy := range []bool{false, true} {
		for _, probeErr := range []error{nil, driver.ReplyError("ERR max number of clients reached")} {
			inBubble(t, func(t *testing.T, f *fake) {
				f.pool.Lazy = lazy
				f.set(network{full: true, roundTrip: 30 * ms, dialErr: probeErr})
				reports := paced(800, 10*ms, func(int) report { return f.call(100 * ms) })
				assert.Equal(t, tally{failed: 800}, count(t, reports))
				assert.Equal(t, 100*ms, reports[0].took)
				f.set(network{})
				assert.Less(t, f.recovery(100*ms), 200*ms)
			})
		}
	}
}

func TestADialOutlivesItsCaller(t *testing.T) {
	for _, dial := range []time.Duration{150 * ms, 1500 * ms} {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(network{dial: dial, roundTrip: 30 * ms})
			r := f.call(100 * ms)
			assert.Error(t, r.err)
			time.Sleep(dial + second)
			assert.Equal(t, 1, f.count(&f.idle), "one caller needs one dial")
			assert.NoError(t, f.call(100*ms).err)
			assert.Zero(t, r.job.runs.Load(), "who gave up during the dial is not sent")
		})
	}
}

func TestLateTicksCountForLittle(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		// Each reply waits a few turns of the scheduler before it is read.
		f.set(network{turn: 400 * ms, roundTrip: 1600 * ms})
		assert.Zero(t, count(t, paced(200, 50*ms, func(int) report { return f.call(250 * ms) })).opened)

		f.set(network{turn: 400 * ms, silent: true})
		reports := paced(200, 50*ms, func(int) report { return f.call(250 * ms) })
		assert.Equal(t, 50, count(t, reports[150:]).opened, "real silence still opens")
	})
}

func TestACallersOwnDeadlineIsNoOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{silent: true})
		for range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
			r := send(ctx, f.Client, Call[*job]{Timeout: second})
			cancel()
			require.Equal(t, context.DeadlineExceeded, r.err)
			require.Equal(t, 50*ms, r.took)
		}
		f.set(network{})
		assert.Less(t, f.recovery(second), 200*ms)
	})
}

// A deaf node never returns from a dial until the test ends.
type deaf struct {
	*fake
	release chan struct{}
}

func (d deaf) Conn(context.Context, driver.Check) (driver.Conn, error) {
	return nil, d.Probe(context.Background())
}

func (d deaf) Probe(context.Context) error {
	d.locked(func() { d.probes++ })
	<-d.release
	return io.ErrClosedPipe
}

func TestDialsThatNeverReturnAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		d := deaf{f, make(chan struct{})}
		defer close(d.release)
		c := New(driver.Driver{Node: func(string) driver.Node { return d }}, script)
		reports := paced(1000, 100*ms, func(int) report { return send(t.Context(), c, Call[*job]{Timeout: second}) })
		assert.Equal(t, 1000, count(t, reports).opened)
		assert.Equal(t, maxGoroutines, f.count(&f.probes))
	})
}

func TestALostConnectionOpensTheBreakerOnlyIfNoServerIsHeardFrom(t *testing.T) {
	for name, c := range map[string]struct {
		probe      error
		otherReply bool
		opens      bool
	}{
		"a new connection fails too":        {probe: io.EOF, opens: true},
		"a new connection works":            {},
		"there is no room for a new one":    {probe: driver.ReplyError("ERR max number of clients reached")},
		"another batch is served meanwhile": {probe: io.EOF, otherReply: true},
	} {
		inBubble(t, func(t *testing.T, f *fake) {
			f.idle = 2
			f.set(network{roundTrip: 10 * ms, lost: io.EOF})
			if c.otherReply {
				time.AfterFunc(2*ms, func() { assert.NoError(t, f.call(second).err) })
			}
			time.AfterFunc(ms, func() { f.set(network{roundTrip: 10 * ms}) })
			time.AfterFunc(3*ms, func() { f.set(network{roundTrip: 10 * ms, dialErr: c.probe}) })
			require.ErrorIs(t, f.call(second).err, ErrOutage)
			f.only.mu.Lock()
			defer f.only.mu.Unlock()
			assert.Equal(t, c.opens, !f.only.breaker.Closed(), name)
		})
	}
}
