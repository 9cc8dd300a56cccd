package apitest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

// A race has processes that prefetch make random calls for one subject, one call at a
// time. The model is charged what they were told, and its distance from the store is
// checked against the bounds in the comment of WithPrefetch.
type race struct {
	spec      spec
	model     *model
	clock     func() time.Time // the store's
	processes []*process
	auditor   *Limiter // a process that only peeks
	receipts  []*raceReceipt

	// lost is the most that cancelled calls may have left charged.
	lost int64
	// uncharged is the most that allotments from before a reset may have added.
	uncharged int64
	// lastExcess is when a settlement last took room that an allotment of another process may have had.
	lastExcess time.Time
}

type process struct {
	// The first has the option, and makes most of the calls.
	prefetching, plain *Limiter
	// afterScript is called once, when Redis has run the next script.
	afterScript chan func()
}

type raceReceipt struct {
	result  Result
	by      *process
	cost    int64
	charges []*charge
}

func drawPrefetchedSpec(t *rapid.T, now time.Time) spec {
	s := spec{
		kind: rapid.SampledFrom([]string{"window", "bucket", "daily", "between"}).Draw(t, "kind"),
		n:    rapid.SampledFrom([]int64{300, 1000, 5000}).Draw(t, "n"),
		span: rapid.SampledFrom([]int64{2000, 400, 60_000}).Draw(t, "span"),
	}
	switch s.kind {
	case "bucket":
		s.rate = rapid.SampledFrom([]int64{5, 100, s.n}).Draw(t, "rate")
	case "daily":
		s.zone, s.span = time.UTC, day.Milliseconds()
	case "between":
		s.start, s.span = now.UnixMilli(), day.Milliseconds()
	}
	return s
}

func (r *race) addProcess(t *rapid.T, pool Pool) {
	p := &process{afterScript: make(chan func(), 1)}
	pool = anotherProcess(pool)
	if remote, ok := pool.(*tap); ok {
		remote.around = func(_ []any, run func() (any, error)) (any, error) {
			reply, err := run()
			select {
			case f := <-p.afterScript:
				f()
			default:
			}
			return reply, err
		}
	}
	policy := Policy{r.spec.limit()}
	p.prefetching, p.plain = build(t, pool, "test", policy, WithPrefetch()), build(t, pool, "test", policy)
	r.processes = append(r.processes, p)
}

func (r *race) now() int64          { return r.clock().UnixMilli() }
func (r *race) counter() *counter   { return r.model.counter(r.spec.at(r.now())) }
func (r *race) used() int64         { return r.counter().used(r.now()) }
func (r *race) isBucket() bool      { return r.spec.kind == "bucket" }
func (r *race) life() time.Duration { return min(second, time.Duration(r.spec.span)*ms/4) }
func (r *race) allotment() int64    { return r.spec.n / 32 }
func (r *race) others() int64       { return int64(len(r.processes) - 1) }

// mayBeOverLimit reports whether some process may not have seen an excess yet.
func (r *race) mayBeOverLimit() bool { return r.others() > 0 && time.Since(r.lastExcess) < r.life() }

func (r *race) move(t *rapid.T) {
	p := rapid.SampledFrom(r.processes).Draw(t, "process")
	switch op := rapid.SampledFrom([]string{
		"burst", "pause", "burst", "fill", "refund", "burst", "settle", "cancel", "pause", "reset",
	}).Draw(t, "op"); {
	case op == "pause":
		time.Sleep(rapid.SampledFrom([]time.Duration{ms, 30 * ms, r.life() - ms, r.life(), 700 * ms}).Draw(t, "pause"))
	case op == "fill":
		room := r.spec.n - r.used() - rapid.Int64Range(-1, 2*r.allotment()).Draw(t, "left")
		r.allow(t, p, rapid.SampledFrom([]*Limiter{p.prefetching, p.plain}).Draw(t, "by"), min(max(room, 1), r.spec.n))
	case op == "refund" && len(r.receipts) > 0:
		r.settle(t, 0)
	case op == "settle" && len(r.receipts) > 0:
		r.settle(t, rapid.Int64Range(1, 100).Draw(t, "actual"))
	case op == "cancel" && r.used() > r.uncharged: // so that it does not open a window
		r.cancel(t, p)
	case op == "reset":
		r.reset(t, p)
	default:
		costs := rapid.SliceOfN(rapid.Int64Range(1, 3), 1, 3).Draw(t, "costs")
		for i := range rapid.SampledFrom([]int{25, 9, 3}).Draw(t, "calls") {
			r.allow(t, p, p.prefetching, costs[i%len(costs)])
		}
	}
	synctest.Wait()
	r.audit(t, int64(len(r.processes))*r.allotment())
}

func (r *race) allow(t *rapid.T, p *process, l *Limiter, cost int64) {
	res, err := l.AllowN(ctx, "alice", int(cost))
	require.NoError(t, err)
	r.judge(t, p, res, cost)
}

// judge checks a decision, and charges the model if it admits.
func (r *race) judge(t *rapid.T, p *process, res Result, cost int64) {
	waits, fits, _ := r.model.waits(r.now(), cost)
	before := r.used()
	switch {
	case r.isBucket():
	case r.others() == 0 && r.lost == 0:
		require.Equal(t, fits, res.Allowed)
		require.Equal(t, waits[0], res.RetryAfter)
	case !res.Allowed:
		require.Greater(t, before+cost+r.others()*r.allotment()+r.lost, r.spec.n, "a refusal with room to spare")
	case !r.mayBeOverLimit():
		require.LessOrEqual(t, before+cost, r.spec.n+r.uncharged, "a fixed window admitted more than its limit")
	}
	if !res.Allowed {
		return
	}
	charges := r.model.charge(r.now(), cost, func(int, spec) bool { return true })
	if r.isBucket() && !r.mayBeOverLimit() {
		refillInALife := (r.spec.rate*r.life().Milliseconds() + r.spec.span - 1) / r.spec.span
		excess := min(refillInALife, int64(len(r.processes))*r.allotment())
		require.LessOrEqual(t, r.counter().twin().used(r.now()), r.spec.n+excess+r.uncharged, "a bucket exceeded its bound")
	}
	// The call that opens a window is never refunded: another process's allotment
	// would keep that window open, where the model closes it.
	if opened := before == 0 && !r.isBucket(); opened {
		r.lost, r.uncharged = 0, 0
		return
	}
	r.receipts = append(r.receipts, &raceReceipt{res, p, cost, charges})
}

// settle settles a recent admission or, with an actual cost of 0, refunds it.
func (r *race) settle(t *rapid.T, actual int64) {
	receipt := recent(t, "receipt", r.receipts)
	if receipt.charges == nil {
		return
	}
	if actual == 0 {
		require.NoError(t, receipt.result.Refund(ctx))
	} else {
		require.NoError(t, receipt.result.Settle(ctx, receipt.by.plain.For("alice").Cost(int(actual))))
	}
	r.model.settle(r.now(), receipt.charges, receipt.cost, actual)
	receipt.charges = nil
	if actual > receipt.cost {
		r.lastExcess = time.Now()
	}
}

// cancel makes a call whose caller leaves if it goes to Redis, once Redis has run it.
func (r *race) cancel(t *rapid.T, p *process) {
	hurried, cancel := context.WithCancel(ctx)
	defer cancel()
	left := make(chan struct{})
	p.afterScript <- func() {
		cancel()
		<-left
	}
	res, err := p.prefetching.Allow(hurried, "alice")
	close(left)
	synctest.Wait()
	select {
	case <-p.afterScript:
	default:
	}
	if err != nil {
		require.ErrorIs(t, err, context.Canceled)
		r.lost += 1 + r.allotment()
		return
	}
	r.judge(t, p, res, 1)
}

// reset resets the subject, and opens its next window at once, in the store as in the model.
func (r *race) reset(t *rapid.T, p *process) {
	require.NoError(t, p.plain.Reset(ctx, "alice"))
	r.model.reset(r.now())
	r.receipts = nil
	heldByOthers := r.others() * r.allotment()
	r.allow(t, p, p.plain, heldByOthers+1)
	r.uncharged = heldByOthers
}

// audit compares a fixed window in the store with the model, while the processes hold so many units at most.
func (r *race) audit(t *rapid.T, held int64) {
	if r.isBucket() {
		return
	}
	stored := int64(1e12 - peek(t, r.auditor, "alice").Remaining)
	require.GreaterOrEqual(t, stored, r.used()-r.uncharged, "a unit was spent before it was charged")
	require.LessOrEqual(t, stored, r.used()+held+r.lost, "too much is charged")
}

func runRace(t *rapid.T, open clockedOpener, moves int) {
	// The bubble starts at midnight. Some of these clocks are just before one.
	skew := rapid.SampledFrom([]time.Duration{0, 5 * hour, day - 1500*ms, -1500 * ms, -30 * hour}).Draw(t, "skew")
	r := &race{clock: func() time.Time { return time.Now().Add(skew) }}
	r.spec = drawPrefetchedSpec(t, r.clock())
	r.model = &model{"test", []spec{r.spec}, map[string]*counter{}}
	pool := open(t, r.clock)
	for range rapid.SampledFrom([]int{1, 3, 2}).Draw(t, "processes") {
		r.addProcess(t, pool)
	}
	unlimited := r.spec
	unlimited.n = 1e12
	if !r.isBucket() {
		r.auditor = build(t, anotherProcess(pool), "test", Policy{unlimited.limit()})
	}

	for range moves {
		r.move(t)
	}
	passALife()
	r.audit(t, 0)
}

// A clockedOpener returns a new pool on an empty store, which follows the clock.
type clockedOpener func(t *rapid.T, clock func() time.Time) Pool

// checkAsTimePasses checks a property in bubbles, on memory and on a real Redis, where it makes fewer moves.
func checkAsTimePasses(t *testing.T, property func(t *rapid.T, open clockedOpener, moves int)) {
	check := func(t *testing.T, moves int, open clockedOpener) {
		rapid.Check(t, func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				defer time.Sleep(2 * minute) // lets idle workers end
				property(t, open, moves)
			})
		})
	}
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		check(t, 100, func(_ *rapid.T, clock func() time.Time) Pool { return memory.NewPool(memory.WithClock(clock)) })
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		check(t, 14, func(t *rapid.T, clock func() time.Time) Pool {
			server.Do("FLUSHALL")
			pool := server.Follow(clock)
			t.Cleanup(func() { _ = pool.Close() })
			peek(t, build(t, pool, "test", plenty), "loads the script")
			return pool
		})
	})
}

func TestModelOfProcessesThatPrefetch(t *testing.T) {
	t.Parallel()
	checkAsTimePasses(t, runRace)
}

// With no buckets, the game of TestModel has the same decisions with the option.
func TestModelOfOneProcessThatPrefetches(t *testing.T) {
	t.Parallel()
	checkAsTimePasses(t, func(t *rapid.T, open clockedOpener, moves int) {
		skew := time.Until(noon)
		pool := open(t, func() time.Time { return time.Now().Add(skew) })
		g := game{callers: 1, rounds: moves, sharded: rapid.Bool().Draw(t, "sharded"), shardKey: rapid.Bool().Draw(t, "shard key"), prefetch: true}
		g.play(t, pool, time.Sleep)
	})
}

// drawSpecsToPrefetch draws a policy with no bucket, most of whose limits are large enough to be prefetched.
func drawSpecsToPrefetch(t *rapid.T) []spec {
	kinds := append([]string{"window", "window", "sliding", "blocked"}, counterKinds...)
	specs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) spec { return drawSpec(t, kinds) }), 1, 2).Draw(t, "rules")
	for i := range specs {
		s := &specs[i]
		if s.kind != "blocked" && s.n < 100 {
			s.n *= 100
		}
		// Like any refund, an allotment's credits too much once the debt is at its cap of 10^12.
		s.n = min(s.n, 5e11)
	}
	return specs
}

// heat makes enough cheap calls to one limiter for its counters to become hot.
func (p *player) heat(t *rapid.T, now int64) {
	i := rapid.IntRange(0, len(p.limiters)-1).Draw(t, "hot limiter")
	for range rapid.SampledFrom([]int{10, 0, 3}).Draw(t, "calls") {
		want := decide([]*model{p.models[i]}, now, []int64{1}, true, p.sharded)
		got, err := p.limiters[i].Allow(ctx, p.subject)
		want.checkDecision(t, got, err)
		if got.Allowed {
			p.receipts = append(p.receipts, &receipt{result: got, indexes: []int{i}, costs: []int64{1}, charges: want.charges})
		}
	}
}

// checkDecision is check for a process that prefetches, whose Remaining can be too low.
func (v verdict) checkDecision(t *rapid.T, got Result, err error) {
	if v.never {
		require.ErrorIs(t, err, ErrNever)
		return
	}
	require.NoError(t, err)
	require.Equal(t, v.result.Allowed, got.Allowed)
	require.Equal(t, v.result.RetryAfter, got.RetryAfter)
	for i, want := range v.result.Rules {
		require.LessOrEqual(t, got.Rules[i].Remaining, want.Remaining)
	}
}
