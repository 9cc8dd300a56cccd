package batch

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/limiter/limiter/internal/driver"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

// A job counts how often the fake has run it.
type job struct {
	key  string
	runs atomic.Int64
}

// The script's reply has a cell for each job: nil, or its error.
var script = &Script[*job]{
	Source: "source", Hash: "hash",
	Key: func(j *job) string { return j.key },
	Encode: func(args []any, jobs []*job) []any {
		for _, j := range jobs {
			args = append(args, j)
		}
		return args
	},
	Split: func(reply *Reply, jobs []*job, answers []Answer) error {
		if len(reply.Cells) != len(jobs) {
			return os.ErrInvalid
		}
		for i, cell := range reply.Cells {
			err, _ := cell.(error)
			answers[i] = Answer{Reply: reply, At: int32(i), Err: err}
		}
		return nil
	},
}

// A network is the state of a fake.
type network struct {
	roundTrip time.Duration
	dial      time.Duration // for a probe, and for Conn while no connection is idle
	perJob    time.Duration // Redis runs one job at a time
	silent    bool          // nothing is answered
	dialErr   error
	// reply, if it returns an error, is the answer to a command, which does not run.
	reply func(driver.Command) error
	// lost, if set, is the answer to a command that has run.
	lost error
	// full blocks Conn or, on a lazy pool, Do.
	full bool
	// turn makes each tick of the watch late, as in a busy process.
	turn time.Duration
}

// A fake is a driver's node, which plays faults on the clock of a synctest bubble.
type fake struct {
	*Client[*job]
	pool driver.Stats

	mu                      sync.Mutex
	state                   network
	idle                    int
	busyUntil               time.Time
	inFlight, mostInFlight  int
	borrowed                int
	probes, pings, discards int
	sent                    [][]int // the number of jobs in each command of each batch
}

// inBubble runs a test, which fails if a goroutine or a connection is left.
func inBubble(t *testing.T, test func(t *testing.T, f *fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{pool: driver.Stats{MaxActive: 128, MaxIdle: 32}}
		f.Client = New(driver.Driver{Node: func(string) driver.Node { return f }}, script)
		test(t, f)
		f.set(network{})
		time.Sleep(2 * time.Minute)
		assert.Zero(t, f.count(&f.borrowed), "connections in use")
		f.only.mu.Lock()
		defer f.only.mu.Unlock()
		assert.False(t, f.only.watch.running, "the timer still runs")
		queues := &f.only.queues
		assert.Equal(t, [5]int{}, [5]int{f.only.active, f.only.ready, queues.len(), queues.updates.weight, queues.decisions.weight})
	})
}

func (f *fake) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) set(state network)        { f.locked(func() { f.state = state }) }
func (f *fake) network() (state network) { f.locked(func() { state = f.state }); return state }
func (f *fake) count(field *int) (n int) { f.locked(func() { n = *field }); return n }
func (f *fake) batches() (sent [][]int)  { f.locked(func() { sent, f.sent = f.sent, nil }); return sent }

func sleep(ctx context.Context, d time.Duration) error {
	awaitAtMost(ctx, nil, d)
	return ctx.Err()
}

func (f *fake) awaitPool(ctx context.Context) error {
	for f.network().full {
		if err := sleep(ctx, ms); err != nil {
			return err
		}
	}
	return nil
}

func (f *fake) Stats() driver.Stats {
	state, pool := f.network(), f.pool
	time.Sleep(state.turn)
	pool.Full = state.full
	return pool
}

func (f *fake) Probe(ctx context.Context) error {
	f.locked(func() { f.probes++ })
	state := f.network()
	if state.silent {
		return sleep(ctx, time.Hour)
	}
	return cmp.Or(sleep(ctx, state.dial+state.roundTrip), state.dialErr)
}

func (f *fake) Conn(ctx context.Context, check driver.Check) (driver.Conn, error) {
	if !f.pool.Lazy {
		if err := f.awaitPool(ctx); err != nil {
			return nil, err
		}
	}
	state := f.network()
	var idle bool
	f.locked(func() {
		if idle = f.idle > 0 && state.dialErr == nil; idle {
			f.idle--
		}
		if idle && check.Ping {
			f.pings++
		}
	})
	if !idle && !state.full {
		if err := cmp.Or(sleep(ctx, state.dial), state.dialErr); err != nil {
			return nil, err
		}
	}
	f.locked(func() { f.borrowed++ })
	return fakeConn{f}, nil
}

type fakeConn struct{ *fake }

func (c fakeConn) Close(discard bool) {
	c.locked(func() {
		c.borrowed--
		if c.idle++; discard {
			c.idle = 0
			c.discards++
		}
	})
}

func (c fakeConn) Do(deadline time.Time, commands []driver.Command) {
	if commands[0].Args[1] == NoSuchScript { // internal/apitest has the tests of that question
		commands[0].Err = driver.ReplyError("NOSCRIPT")
		return
	}
	if c.pool.Lazy {
		_ = c.awaitPool(context.Background()) // it ignores deadlines
	}
	state := c.network()
	var sizes []int
	var wait time.Duration
	c.locked(func() {
		c.busyUntil = later(c.busyUntil, time.Now())
		for _, command := range commands {
			sizes = append(sizes, len(command.Args)-2)
			c.busyUntil = c.busyUntil.Add(time.Duration(len(command.Args)-2) * state.perJob)
		}
		wait = time.Until(c.busyUntil) + state.roundTrip
		c.sent = append(c.sent, sizes)
		c.inFlight++
		c.mostInFlight = max(c.mostInFlight, c.inFlight)
	})
	defer c.locked(func() { c.inFlight-- })

	for i := range commands {
		command := &commands[i]
		if state.reply != nil {
			command.Err = state.reply(*command)
		}
		if command.Err == nil && !state.silent {
			for _, j := range command.Args[2:] {
				j.(*job).runs.Add(1)
			}
			command.Reply, command.Err = make([]any, len(command.Args)-2), state.lost
		}
		if state.silent || wait > time.Until(deadline) {
			command.Err = os.ErrDeadlineExceeded
		}
	}
	if state.silent {
		wait = time.Hour
	}
	time.Sleep(min(wait, time.Until(deadline)))
}

var refusing = network{dialErr: syscall.ECONNREFUSED}

func replying(text string) func(driver.Command) error {
	return func(driver.Command) error { return driver.ReplyError(text) }
}

func hasKey(command driver.Command, key string) bool {
	return slices.ContainsFunc(command.Args[2:], func(j any) bool { return j.(*job).key == key })
}

// A report is what became of a call.
type report struct {
	err    error
	took   time.Duration
	job    *job
	notRun bool
	late   *LateAnswer
}

// send fills in what the test has left out of a call, and makes it.
func send(ctx context.Context, c *Client[*job], call Call[*job]) report {
	call.Job, call.Weight, call.Timeout = cmp.Or(call.Job, &job{}), max(call.Weight, 1), cmp.Or(call.Timeout, 2*second)
	call.Start = time.Now()
	call.Deadline = call.Start.Add(call.Timeout)
	answer := c.Do(ctx, &call)
	return report{answer.Err, time.Since(call.Start), call.Job, answer.NotRun, call.Late}
}

func (f *fake) call(timeout time.Duration) report {
	return send(context.Background(), f.Client, Call[*job]{Timeout: timeout})
}

// paced starts n calls, gap apart, and waits for them all.
func paced(n int, gap time.Duration, call func(i int) report) []report {
	reports := make([]report, n)
	var calls sync.WaitGroup
	for i := range reports {
		calls.Go(func() { reports[i] = call(i) })
		time.Sleep(gap)
	}
	calls.Wait()
	return reports
}

// together queues the calls in order while the pool is full, and then lets them go.
func (f *fake) together(calls ...Call[*job]) []report {
	state := f.network()
	blocked := state
	blocked.full = true
	f.set(blocked)
	time.AfterFunc(time.Duration(len(calls))*time.Microsecond, func() { f.set(state) })
	return paced(len(calls), time.Microsecond, func(i int) report { return send(context.Background(), f.Client, calls[i]) })
}

// A tally counts reports.
type tally struct{ served, opened, failed, chargedUntold int }

func count(t *testing.T, reports []report) (sum tally) {
	for _, r := range reports {
		runs := r.job.runs.Load()
		assert.LessOrEqual(t, runs, int64(1), "a job ran twice")
		assert.False(t, r.notRun && runs > 0, "a job ran, and its caller was told that it did not")
		switch {
		case r.err == nil:
			assert.EqualValues(t, 1, runs)
			sum.served++
			continue
		case isOutage(r.err):
			sum.opened++
		default:
			sum.failed++
		}
		sum.chargedUntold += int(runs)
	}
	return sum
}
