package apitest

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
)

// TestMain seeds the property tests. To search further:
//
//	go test -run 'Model|Agrees' ./internal/apitest -rapid.seed=0 -rapid.checks=5000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// amount draws mostly small numbers, where edges are met, and some huge ones.
func amount(t *rapid.T, label string, most int64) int64 {
	if rapid.IntRange(0, 5).Draw(t, "huge "+label) == 5 {
		return most - rapid.Int64Range(0, most-1).Draw(t, label)
	}
	return rapid.Int64Range(1, min(7, most)).Draw(t, label)
}

var (
	// counterKinds take a short path through the script while they are running and have room.
	counterKinds = []string{"window", "daily", "monthly", "between"}
	everyKind    = append([]string{"bucket", "backoff", "sliding", "concurrent", "blocked", "cooldown"}, counterKinds...)
	spans        = []int64{1000, 7, 60_000, 1, 86_400_000, 400*86_400_000 - 1}
)

func drawSpec(t *rapid.T, kinds []string) spec {
	s := spec{
		kind:   rapid.SampledFrom(kinds).Draw(t, "kind"),
		span:   rapid.SampledFrom(spans).Draw(t, "span"),
		shadow: rapid.IntRange(0, 5).Draw(t, "shadow") == 5,
	}
	switch s.kind {
	case "blocked":
		s.span = 0
	case "daily", "monthly":
		s.zone = rapid.SampledFrom([]*time.Location{time.UTC, london, newYork, shanghai}).Draw(t, "zone")
	case "between":
		s.start, s.span = noon.UnixMilli()+rapid.Int64Range(-2, 2).Draw(t, "start")*s.span, 40*s.span
	}
	return s.drawNumbers(t)
}

// drawNumbers draws what can change while the counter stays the same.
func (s spec) drawNumbers(t *rapid.T) spec {
	s.n = amount(t, "n", 1e12)
	switch s.kind {
	case "cooldown", "blocked":
		s.n = 1
	case "backoff":
		s.n, s.waits = 1, rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, second, 5 * ms, hour, 400 * day}), 1, 4).Draw(t, "waits")
		if rapid.IntRange(0, 3).Draw(t, "unsorted") < 3 {
			slices.Sort(s.waits)
		}
	case "sliding":
		s.n = (s.n-1)%10_000 + 1
	case "concurrent":
		s.n, s.span = (s.n-1)%10_000+1, rapid.SampledFrom(spans).Draw(t, "lease")
	case "bucket":
		s.rate = amount(t, "rate", 1e12)
		s.n = max(s.n, (s.rate+s.span-1)/s.span)
		if product(s.n, s.span).Cmp(product(s.rate, century)) > 0 {
			s.rate = s.n
		}
	}
	return s
}

// drawSpecs draws a policy. Some have one kind alone, so that no other rule
// refuses first, and some have only what takes the short path.
func drawSpecs(t *rapid.T) []spec {
	kinds := rapid.SampledFrom([][]string{{"bucket"}, everyKind, counterKinds, {"backoff", "concurrent"}, everyKind}).Draw(t, "kinds")
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) spec { return drawSpec(t, kinds) }), 1, 3).Draw(t, "rules")
}

// drawPolicy gives each limit as it is or from a RuleFunc. Only those from a
// RuleFunc may repeat a kind and span.
func drawPolicy(t *rapid.T, specs []spec) (policy Policy) {
	for i, s := range specs {
		repeats := slices.ContainsFunc(specs[:i], func(other spec) bool { return other.kind == s.kind })
		if repeats || rapid.Bool().Draw(t, "hidden") {
			policy = append(policy, hidden(s.limit()))
		} else {
			policy = append(policy, s.limit())
		}
	}
	return policy
}

func drawCost(t *rapid.T, specs []spec) int64 {
	if rapid.Bool().Draw(t, "costly") {
		return amount(t, "cost", min(specs[0].n+1, 1e12))
	}
	return 1
}

// recent draws an item, most often one of the last.
func recent[T any](t *rapid.T, label string, items []T) T {
	return items[len(items)-rapid.IntRange(1, len(items)).Draw(t, label)]
}

// drawPause draws how far to move the clock, often to the edge of a wait.
func drawPause(t *rapid.T, seen []Status) time.Duration {
	if len(seen) == 0 || rapid.IntRange(0, 2).Draw(t, "move the clock") < 2 {
		return 0
	}
	s := recent(t, "status", seen)
	d := rapid.SampledFrom([]time.Duration{s.RefillAfter, s.RetryAfter, s.RefillAfter + s.Period}).Draw(t, "wait")
	d = rapid.SampledFrom([]time.Duration{d, d / 2, d - ms, ms, d + ms}).Draw(t, "by").Truncate(ms)
	return min(max(d, 0), 401*day)
}

// visible returns the exported fields of a result.
func visible(r Result) Result {
	return Result{Allowed: r.Allowed, Status: r.Status, Rules: append([]Status(nil), r.Rules...), Degraded: r.Degraded}
}

// A player is one caller, with a subject of its own in each limiter.
type player struct {
	subject  string
	sharded  bool
	prefetch bool
	limiters []*Limiter
	desks    []*Limiter // other limiters of the same names and policies
	models   []*model
	receipts []*receipt
	seen     []Status
}

// A receipt is an admission, with the requests that it was for.
type receipt struct {
	result  Result
	indexes []int
	costs   []int64
	charges [][]*charge
	used    bool      // refunded or settled
	settled []Request // by the first Settle, unless it was refunded
}

// A move makes a call, and returns a check to run on the test's goroutine.
type move func() (check func())

func succeeds(t *rapid.T, call func() error) move {
	return func() func() {
		err := call()
		return func() { require.NoError(t, err) }
	}
}

// draw makes a random move in the model, and returns the same move for the store.
func (p *player) draw(t *rapid.T, now int64) move {
	i := rapid.IntRange(0, len(p.limiters)-1).Draw(t, "limiter")
	m, l := p.models[i], rapid.SampledFrom([]*Limiter{p.desks[i], p.limiters[i]}).Draw(t, "by")

	switch op := rapid.SampledFrom([]string{
		"allow", "refund", "all", "allow", "settle", "allow", "refund", "release", "block", "peek", "peek all", "charge", "unblock", "reset", "usage",
	}).Draw(t, "op"); {
	case op == "all" || op == "peek all":
		return p.decide(t, now, rapid.Permutation([]int{0, 1}).Draw(t, "order"), op == "all")
	case op == "peek":
		return p.decide(t, now, []int{i}, false)
	case op == "usage" && !p.prefetch: // it would count the allotments
		return p.usage(t, now, m, l)
	case op == "charge":
		n := amount(t, "charge", 1e12)
		m.charge(now, n, func(_ int, s spec) bool { return s.kind != "concurrent" })
		return succeeds(t, func() error { return l.Charge(ctx, p.subject, int(n)) })
	case op == "reset":
		m.reset(now)
		return succeeds(t, func() error { return l.Reset(ctx, p.subject) })
	case op == "block" && m.block() != nil:
		d := rapid.SampledFrom(spans).Draw(t, "block")
		m.block().ends = max(m.block().ends, now+d)
		return succeeds(t, func() error { return l.Block(ctx, p.subject, time.Duration(d)*ms) })
	case op == "unblock" && m.block() != nil:
		m.block().ends = 0
		return succeeds(t, func() error { return l.Unblock(ctx, p.subject) })
	case (op == "refund" || op == "release") && len(p.receipts) > 0:
		return p.giveBack(t, now, recent(t, "receipt", p.receipts), op == "release")
	case op == "settle" && len(p.receipts) > 0:
		return p.settle(t, now, recent(t, "receipt", p.receipts))
	}
	return p.decide(t, now, []int{i}, true)
}

func (p *player) usage(t *rapid.T, now int64, m *model, l *Limiter) move {
	want := m.usage(now)
	return func() func() {
		got, err := l.Usage(ctx, p.subject)
		return func() {
			require.NoError(t, err)
			require.Len(t, got, len(want))
			for i, u := range got {
				require.Equal(t, want[i], Usage{Used: u.Used, ResetAfter: u.ResetAfter})
			}
		}
	}
}

// giveBack is Refund or, with slotsOnly, a Hold that is released at once.
func (p *player) giveBack(t *rapid.T, now int64, r *receipt, slotsOnly bool) move {
	for _, c := range slices.Concat(r.charges...) {
		if slotsOnly && c.spec.kind == "concurrent" || !slotsOnly && !r.used {
			c.giveBack(now, c.units)
		}
	}
	if slotsOnly {
		return succeeds(t, func() error { r.result.Hold(ctx)(); return nil })
	}
	r.used = true
	return succeeds(t, func() error { return r.result.Refund(ctx) })
}

func (p *player) settle(t *rapid.T, now int64, r *receipt) move {
	var reqs []Request
	for k := rapid.IntRange(0, len(r.indexes)-1).Draw(t, "first"); k < len(r.indexes); k++ {
		i, actual := r.indexes[k], amount(t, "actual", min(2*r.costs[k]+1, 1e12))-1
		if !r.used {
			p.models[i].settle(now, r.charges[k], r.costs[k], actual)
		}
		reqs = append(reqs, p.limiters[i].For(p.subject).Cost(int(actual)))
	}
	if !r.used {
		r.used, r.settled = true, reqs
	}
	var want error
	if !slices.Equal(reqs, r.settled) && r.result.Allowed {
		want = ErrInvalid
	}
	return func() func() {
		err := r.result.Settle(ctx, reqs...)
		return func() { require.ErrorIs(t, err, want) }
	}
}

func (p *player) decide(t *rapid.T, now int64, indexes []int, pay bool) move {
	var models []*model
	var costs []int64
	var reqs []Request
	for _, i := range indexes {
		cost := drawCost(t, p.models[i].specs)
		models, costs, reqs = append(models, p.models[i]), append(costs, cost), append(reqs, p.limiters[i].For(p.subject).Cost(int(cost)))
	}
	// Whether a store finds ErrNever before or after it has charged another shard
	// is its own choice, and only a bucket's count of credits could tell.
	last, hasBucket := len(models)-1, slices.ContainsFunc(models[0].specs, func(s spec) bool { return s.kind == "bucket" })
	if _, _, never := models[last].waits(now, costs[last]); never && p.sharded && hasBucket {
		pay = false
	}
	want, call := decide(models, now, costs, pay, p.sharded), PeekAll
	if pay {
		call = AllowAll
	}
	return func() func() {
		got, err := call(ctx, reqs...)
		return func() {
			if p.prefetch {
				want.checkDecision(t, got, err)
			} else {
				want.check(t, got, err)
			}
			if pay && got.Allowed {
				p.receipts = append(p.receipts, &receipt{result: got, indexes: indexes, costs: costs, charges: want.charges})
			}
			p.seen = append(p.seen, got.Rules...)
		}
	}
}

func (v verdict) check(t *rapid.T, got Result, err error) {
	if v.never {
		require.ErrorIs(t, err, ErrNever)
	} else {
		require.NoError(t, err)
	}
	require.Len(t, got.Rules, len(v.twins))
	for i, twin := range v.twins {
		s := got.Rules[i]
		if s.Remaining > twin.Remaining || s.Remaining == twin.Remaining && s.RefillAfter < twin.RefillAfter {
			t.Fatalf("a refund created quota: %+v, but had the units never been charged, %+v", s, twin)
		}
	}
	require.Equal(t, v.result, visible(got))
}

// A game has callers make random calls together, round after round, with the
// clock moved between rounds.
type game struct {
	callers, rounds int
	sharded         bool
	shardKey        bool // all subjects have one, so a decision is one step even if the pool is sharded
	prefetch        bool // the limiters have WithPrefetch, and their desks do not
}

func (g game) play(t *rapid.T, pool Pool, advance func(time.Duration)) {
	if g.sharded {
		pool = Sharded(pool)
	}
	draw := drawSpecs
	var deskOpts []Option
	if g.shardKey {
		deskOpts = []Option{storetest.FixedShardKey("tenant")}
	}
	opts := deskOpts
	if g.prefetch {
		draw = drawSpecsToPrefetch
		opts = append(opts, WithPrefetch())
	}
	players := make([]player, g.callers)
	for _, name := range []string{"one", "two"} {
		specs := draw(t)
		policy := drawPolicy(t, specs)
		l, desk := build(t, pool, name, policy, opts...), build(t, pool, name, policy, deskOpts...)
		for k := range players {
			p := &players[k]
			p.subject, p.sharded = fmt.Sprint("player", k), g.sharded && !g.shardKey
			p.prefetch = g.prefetch
			p.limiters, p.desks, p.models = append(p.limiters, l), append(p.desks, desk), append(p.models, &model{name, specs, map[string]*counter{}})
		}
	}

	now := noon.UnixMilli()
	for range g.rounds {
		if d := drawPause(t, players[0].seen); d > 0 {
			advance(d)
			now += d.Milliseconds()
		}
		moves, checks := make([]move, g.callers), make([]func(), g.callers)
		for k := range players {
			if g.prefetch {
				players[k].heat(t, now)
			}
			moves[k] = players[k].draw(t, now)
		}
		atOnce(g.callers, func(k int) bool { checks[k] = moves[k](); return true })
		for _, check := range checks {
			check()
		}
	}
}

func TestModel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start func(*testing.T) opener
		game
	}{
		"memory":                          {onMemory, game{callers: 1, rounds: 150}},
		"miniredis":                       {onMiniredis, game{callers: 1, rounds: 8}},
		"redis alone":                     {onRedis, game{callers: 1, rounds: 60}},
		"redis batched":                   {onRedis, game{callers: 6, rounds: 12}},
		"redis sharded":                   {onRedis, game{callers: 2, rounds: 22, sharded: true}},
		"redis sharded, with a shard key": {onRedis, game{callers: 4, rounds: 12, sharded: true, shardKey: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := c.start(t)
			rapid.Check(t, func(t *rapid.T) {
				pool, advance := open(noon)
				c.play(t, pool, advance)
			})
		})
	}
}
