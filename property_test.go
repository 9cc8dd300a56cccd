package limiter_test

import (
	"flag"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// TestMain seeds the property tests. To search further:
//
//	go test -run Model . -rapid.seed=0 -rapid.checks=5000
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

func drawSpec(t *rapid.T, now int64) spec {
	s := spec{
		kind:   rapid.SampledFrom([]string{"bucket", "sliding", "window", "cooldown", "daily", "monthly", "between"}).Draw(t, "kind"),
		n:      amount(t, "n", 1e12),
		span:   rapid.SampledFrom([]int64{1000, 7, 60_000, 1, 86_400_000, 400*86_400_000 - 1}).Draw(t, "span"),
		shadow: rapid.IntRange(0, 5).Draw(t, "shadow") == 5,
	}
	switch s.kind {
	case "cooldown":
		s.n = 1
	case "sliding":
		s.n = (s.n-1)%10_000 + 1
	case "bucket":
		s.rate = amount(t, "rate", 1e12)
		s.n = max(s.n, (s.rate+s.span-1)/s.span)
		if product(s.n, s.span).Cmp(product(s.rate, century)) > 0 {
			s.rate = s.n
		}
	case "daily", "monthly":
		s.zone = rapid.SampledFrom([]*time.Location{time.UTC, london, newYork, shanghai}).Draw(t, "zone")
	case "between":
		s.start, s.span = now+rapid.Int64Range(-2, 2).Draw(t, "start")*s.span, 40*s.span
	}
	return s
}

// A player is one caller, with a subject of its own in each limiter.
type player struct {
	subject  string
	models   []*model
	receipts []receipt
	hints    []time.Duration // waits that it has been told
}

type receipt struct {
	result Result
	undos  []func(now int64)
}

// A move makes a call, and returns a check to run on the test's goroutine.
type move func() (check func())

func (p *player) draw(t *rapid.T, limiters []*Limiter, now int64) move {
	i := rapid.IntRange(0, len(limiters)-1).Draw(t, "limiter")
	l, m := limiters[i], p.models[i]
	cost := func(m *model) int64 {
		if rapid.Bool().Draw(t, "costly") {
			return amount(t, "cost", min(m.specs[0].n+1, 1e12))
		}
		return 1
	}
	succeeds := func(err error) func() { return func() { require.NoError(t, err) } }

	switch rapid.SampledFrom([]string{"allow", "allow", "allow", "all", "refund", "refund", "peek", "charge", "reset"}).Draw(t, "op") {
	case "peek":
		return p.expect(t, []*model{m}, now, []int64{1}, false, func() (Result, error) { return l.Peek(ctx, p.subject) })
	case "all":
		var costs []int64
		var reqs []Request
		for i, l := range limiters {
			costs = append(costs, cost(p.models[i]))
			reqs = append(reqs, l.For(p.subject).Cost(int(costs[i])))
		}
		return p.expect(t, p.models, now, costs, true, func() (Result, error) { return AllowAll(ctx, reqs...) })
	case "charge":
		n := amount(t, "charge", 1e12)
		m.charge(now, n, make([]time.Duration, len(m.specs)))
		return func() func() { return succeeds(l.Charge(ctx, p.subject, int(n))) }
	case "reset":
		m.reset(now)
		return func() func() { return succeeds(l.Reset(ctx, p.subject)) }
	case "refund":
		if len(p.receipts) > 0 {
			r := &p.receipts[len(p.receipts)-rapid.IntRange(1, len(p.receipts)).Draw(t, "receipt")]
			for _, undo := range r.undos {
				undo(now)
			}
			r.undos = nil
			return func() func() { return succeeds(r.result.Refund(ctx)) }
		}
	}
	n := cost(m)
	return p.expect(t, []*model{m}, now, []int64{n}, true, func() (Result, error) { return l.AllowN(ctx, p.subject, int(n)) })
}

func (p *player) expect(t *rapid.T, models []*model, now int64, costs []int64, pay bool, call func() (Result, error)) move {
	want, undos, never := decide(models, now, costs, pay)
	return func() func() {
		got, err := call()
		return func() {
			if never {
				require.ErrorIs(t, err, ErrNever)
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, want, Result{Allowed: got.Allowed, Status: got.Status, Rules: got.Rules, Degraded: got.Degraded})
			if len(undos) > 0 {
				p.receipts = append(p.receipts, receipt{got, undos})
			}
			for _, s := range got.Rules {
				p.hints = append(p.hints, s.RefillAfter, s.RetryAfter)
			}
		}
	}
}

// playAgainstModel has callers make random calls together, round after round,
// with the clock moved between rounds, often to the edge of a wait.
func playAgainstModel(t *testing.T, open func(start time.Time) store, callers, rounds int, wrap func(Pool) Pool) {
	var games atomic.Int64
	rapid.Check(t, func(t *rapid.T) {
		s, now := open(noon), noon.UnixMilli()
		pool := wrap(s.Pool())
		limiters, players := make([]*Limiter, 2), make([]player, callers)
		for i := range limiters {
			name := fmt.Sprint("game", games.Add(1))
			specs := make([]spec, rapid.IntRange(1, 3).Draw(t, "rules"))
			var policy Policy
			for k := range specs {
				specs[k] = drawSpec(t, now)
				policy = append(policy, hidden(specs[k].limit())) // so that limits may share a counter
			}
			limiters[i] = build(t, pool, name, policy)
			for k := range players {
				players[k].subject = fmt.Sprint("player", k)
				players[k].models = append(players[k].models, &model{name, specs, map[string]meter{}})
			}
		}

		for range rounds {
			if hints := players[0].hints; len(hints) > 0 && rapid.IntRange(0, 2).Draw(t, "move the clock") == 2 {
				d := hints[len(hints)-rapid.IntRange(1, len(hints)).Draw(t, "hint")]
				d = rapid.SampledFrom([]time.Duration{d, d - ms, d / 2, ms, d + ms}).Draw(t, "by").Truncate(ms)
				d = min(max(d, 0), 401*day)
				s.Advance(d)
				now += d.Milliseconds()
			}
			moves, checks := make([]move, callers), make([]func(), callers)
			for k := range players {
				moves[k] = players[k].draw(t, limiters, now)
			}
			atOnce(callers, func(k int) bool { checks[k] = moves[k](); return true })
			for _, check := range checks {
				check()
			}
		}
	})
}

func direct(pool Pool) Pool { return pool }

func TestModelOnMiniredis(t *testing.T) {
	playAgainstModel(t, func(start time.Time) store { return startEmbedded(t, start) }, 1, 10, direct)
}

func TestModelOnRedis(t *testing.T) {
	for name, c := range map[string]struct {
		callers, rounds int
		wrap            func(Pool) Pool
	}{"alone": {1, 80, direct}, "batched": {8, 15, direct}, "sharded": {4, 15, Sharded}} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			frozen := server.Freeze(noon)
			playAgainstModel(t, func(start time.Time) store {
				server.Do("FLUSHALL")
				server.Do("SET", "clock:now", start.UnixMilli())
				return frozen
			}, c.callers, c.rounds, c.wrap)
		})
	}
}
