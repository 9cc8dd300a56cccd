package batch

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/driver"
)

func isOutage(err error) bool { return errors.Is(err, ErrOutage) }

func TestAJobIsResentOnlyIfItNotRun(t *testing.T) {
	for _, c := range []struct {
		err            error
		resent, outage bool
	}{
		{driver.ReplyError("NOSCRIPT No matching script"), true, false},
		{driver.ReplyError("TRYAGAIN Multiple keys request during rehashing of slot"), true, false},
		{driver.ReplyError("LOADING Redis is loading the dataset in memory"), true, false},
		{driver.ReplyError("READONLY You can't write against a read only replica."), true, false},
		{driver.MarkNotRun(io.ErrClosedPipe), true, false},
		{driver.MarkNotRun(context.DeadlineExceeded), true, false},
		{driver.ErrPoolFull, true, false},
		{driver.ReplyError("OOM command not allowed"), false, false},
		{driver.ReplyError("ERR ACL failure in script: User APP_READONLY has no permissions to run the 'rpush' command"), false, false},
		{driver.ReplyError("MOVED 1 10.0.0.1:6379"), false, false},
		{context.DeadlineExceeded, false, false},
		{driver.ReplyError("ERR Connection timed out"), false, true},
		{io.EOF, false, true},
	} {
		inBubble(t, func(t *testing.T, f *fake) {
			var failed atomic.Bool
			f.set(network{reply: func(driver.Command) error {
				if failed.Swap(true) {
					return nil
				}
				return c.err
			}})
			r := f.call(second)
			assert.Equal(t, c.resent, r.err == nil, c.err)
			assert.Equal(t, c.resent, r.job.runs.Load() == 1, c.err)
			assert.Equal(t, c.outage, isOutage(r.err), c.err)
			assert.NoError(t, f.call(second).err, "the circuit breaker stays closed after %v", c.err)
		})
	}
}

func TestTheSourceIsSentOnlyAfterNoScript(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		var scripts []any
		f.set(network{reply: func(c driver.Command) error {
			scripts = append(scripts, c.Args[:2]...)
			return driver.ReplyError("NOSCRIPT")
		}})
		assert.ErrorContains(t, f.call(second).err, "NOSCRIPT")
		assert.Equal(t, []any{"EVALSHA", "hash", "EVAL", "source"}, scripts)
	})
}

func TestADeniedKeyFailsOnlyItsOwnJob(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{reply: func(c driver.Command) error {
			if hasKey(c, "denied") {
				return driver.ReplyError("NOPERM User app has no permissions to access the 'x:{sms:alice}:w1' key")
			}
			return nil
		}})
		reports := f.together(Call[*job]{}, Call[*job]{Job: &job{key: "denied"}}, Call[*job]{})
		assert.Equal(t, tally{served: 2, failed: 1}, count(t, reports))
		assert.ErrorContains(t, reports[1].err, "permission")
		assert.NotContains(t, reports[1].err.Error(), "alice")
	})
}

func TestJobsShareAScriptCallUnlessTheirShardsMayDiffer(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		calls := []Call[*job]{{Tag: 1}, {Tag: 2}, {Tag: 1}, {Tag: 3}, {Tag: 1}}
		f.together(calls...)
		assert.Equal(t, [][]int{{5}}, f.batches())

		f.set(network{reply: replying("CROSSSLOT Keys in request don't hash to the same slot")})
		assert.ErrorIs(t, f.call(second).err, ErrCrossSlot)
		assert.True(t, f.Sharded())
		f.set(network{})
		f.batches()
		assert.Equal(t, tally{served: 5}, count(t, f.together(calls...)))
		assert.Equal(t, [][]int{{3, 1, 1}}, f.batches())
	})
}

func TestAMalformedReplyIsNoOutageAndIsNotResent(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		broken := *script
		broken.Split = func(*Reply, []*job, []Answer) error { return io.EOF }
		r := send(t.Context(), New(f.driver, &broken), Call[*job]{})
		assert.Equal(t, io.EOF, r.err)
		assert.EqualValues(t, 1, r.job.runs.Load())
	})
}

func TestAnAnswerIsAwaitedForTheGraceAfterTheTimeout(t *testing.T) {
	for _, c := range []struct {
		context, timeout, roundTrip time.Duration
		comes                       bool
	}{
		{time.Minute, 10 * ms, second, true}, {time.Minute, 10 * ms, 2 * second, false},
		{10 * ms, 2 * second, 3 * second, true}, {10 * ms, 2 * second, 4 * second, false},
	} {
		inBubble(t, func(t *testing.T, f *fake) {
			f.set(network{roundTrip: c.roundTrip})
			ctx, cancel := context.WithTimeout(t.Context(), c.context)
			defer cancel()
			r := send(ctx, f.Client, Call[*job]{Timeout: c.timeout, Grace: second})
			require.Error(t, r.err)
			assert.Equal(t, 10*ms, r.took)
			_, came := r.late.Wait()
			assert.Equal(t, c.comes, came, "%+v", c)
		})
	}
}

func TestHurriedCallersLeaveFewConnectionsWaitingForASilentServer(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{silent: true})
		paced(500, 10*ms, func(int) report {
			ctx, cancel := context.WithTimeout(t.Context(), 20*ms)
			defer cancel()
			return send(ctx, f.Client, Call[*job]{Timeout: 10 * second, Grace: second / 2})
		})
		f.mu.Lock()
		defer f.mu.Unlock()
		assert.Less(t, f.mostInFlight, 16)
	})
}

func TestNoAnswerIsAwaitedForAJobThatWasAnsweredOrNotSentOrLost(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		call := Call[*job]{Grace: time.Minute}
		assert.Nil(t, send(t.Context(), f.Client, call).late)
		f.set(network{lost: io.EOF})
		began := time.Now()
		_, came := send(t.Context(), f.Client, call).late.Wait()
		assert.False(t, came)
		assert.Zero(t, time.Since(began))
		f.set(refusing)
		assert.Nil(t, send(t.Context(), f.Client, call).late)
	})
}

func TestIdleConnectionsAreCheckedAfterAPauseOrAFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		paced(20, 500*ms, func(int) report { return f.call(second) })
		assert.Zero(t, f.count(&f.pings))
		time.Sleep(second)
		f.call(second)
		assert.Equal(t, 1, f.count(&f.pings))

		f.set(network{lost: io.EOF})
		f.call(second)
		f.set(network{})
		f.call(second)
		assert.Equal(t, 2, f.count(&f.pings))
	})
}

// A twoNodes is a router whose keys all belong to owner.
type twoNodes struct {
	owner     string
	suspected []string
}

func (r *twoNodes) Owner(string) string { return r.owner }
func (r *twoNodes) Suspect(node string) { r.suspected = append(r.suspected, node) }

func (r *twoNodes) Redirect(_ string, reply driver.ReplyError) (string, bool) {
	if reply == "MOVED" {
		r.owner = "b"
	}
	return "b", reply == "ASK"
}

func TestEachNodeHasItsOwnCircuitBreaker(t *testing.T) {
	inBubble(t, func(t *testing.T, a *fake) {
		b, router := &fake{}, &twoNodes{owner: "a"}
		nodes := map[string]driver.Node{"a": a, "b": b}
		c := New(driver.Driver{Node: func(name string) driver.Node { return nodes[name] }, Router: router, Sharded: true}, script)
		var asking []bool
		b.set(network{reply: func(c driver.Command) error { asking = append(asking, c.Asking); return nil }})
		for _, reply := range []string{"ASK", "MOVED"} {
			a.set(network{reply: replying(reply)})
			require.NoError(t, send(t.Context(), c, Call[*job]{}).err)
		}
		assert.Equal(t, []bool{true, false}, asking)

		b.set(refusing)
		assert.ErrorIs(t, send(t.Context(), c, Call[*job]{}).err, ErrOutage)
		assert.Contains(t, router.suspected, "b")
		router.owner = "a"
		a.set(network{})
		assert.NoError(t, send(t.Context(), c, Call[*job]{}).err)
	})
}

// An instant is a server that costs nothing, so that only the client is measured.
type instant struct {
	driver.Node
	reply any
}

func (s *instant) Conn(context.Context, driver.Check) (driver.Conn, error) { return s, nil }
func (*instant) Stats() driver.Stats                                       { return driver.Stats{} }
func (*instant) Close(bool)                                                {}

func (s *instant) Do(_ time.Time, commands []driver.Command) {
	if commands[0].Args[1] == NoSuchScript {
		commands[0].Err = driver.ReplyError("NOSCRIPT")
		return
	}
	commands[0].Reply = s.reply
}

func BenchmarkDo(b *testing.B) {
	for name, callers := range map[string]int{"one caller": 0, "256 callers a CPU": 256} {
		b.Run(name, func(b *testing.B) {
			free := *script
			free.Split = func(*Reply, []*job, []Answer) error { return nil }
			c := New(driver.Driver{Node: func(string) driver.Node { return &instant{reply: []any{}} }}, &free)
			call := func(next func() bool) {
				for j := new(job); next(); {
					now := time.Now()
					c.Do(context.Background(), &Call[*job]{Job: j, Weight: 1, Timeout: time.Minute, Start: now, Deadline: now.Add(time.Minute)})
				}
			}
			b.ReportAllocs()
			if callers == 0 {
				call(b.Loop)
				return
			}
			b.SetParallelism(callers)
			b.RunParallel(func(pb *testing.PB) { call(pb.Next) })
		})
	}
}

const tryAgain = driver.ReplyError("TRYAGAIN Multiple keys request during rehashing of slot")

func TestACallWaitsForAMigrationWithFewResends(t *testing.T) {
	for _, call := range []Call[*job]{{Update: true, Timeout: 2 * second}, {Timeout: 2 * second}} {
		inBubble(t, func(t *testing.T, f *fake) {
			var sends atomic.Int64
			f.set(network{reply: func(driver.Command) error {
				sends.Add(1)
				return tryAgain
			}})
			assert.ErrorContains(t, send(t.Context(), f.Client, call).err, "TRYAGAIN")
			assert.EqualValues(t, 17, sends.Load())
		})
	}
}

func TestACallWithAShortTimeoutSeesTheEndOfAMigration(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{reply: func(driver.Command) error { return tryAgain }})
		time.AfterFunc(170*ms, func() { f.set(network{}) })
		assert.NoError(t, f.call(200*ms).err)
	})
}

func TestATimeoutNamesTheMigrationThatUsedTheTime(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake) {
		f.set(network{roundTrip: 30 * ms, reply: func(driver.Command) error { return tryAgain }})
		for timeout := 100 * ms; timeout < 200*ms; timeout += 7 * ms { // some end in a pause, and some in a round trip
			assert.ErrorContains(t, f.call(timeout).err, "TRYAGAIN", timeout)
		}
	})
}
