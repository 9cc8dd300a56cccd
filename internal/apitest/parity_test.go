package apitest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/limiter/limiter"
)

// A side is one store in a comparison, with what it has answered so far.
type side struct {
	pool    Pool
	advance func(time.Duration)
	results []Result
	codes   []Code
}

// agree makes the same random calls on memory and on Redis, and compares the
// answers. It covers what the model leaves out. In some games the clock only
// steps back, so that no key has expired in one store and is still in the other.
func agree(t *testing.T, calls int, newGame func(t *rapid.T) (draw func(sides *side) func(*side) any)) {
	t.Parallel()
	openers := []opener{onRedis(t), onMemory(t)}
	rapid.Check(t, func(t *rapid.T) {
		var sides [2]side
		for i, open := range openers {
			sides[i].pool, sides[i].advance = open(noon)
		}
		draw, backwards := newGame(t), rapid.IntRange(0, 3).Draw(t, "backwards") == 3
		for range calls {
			var seen []Status
			for _, res := range sides[0].results {
				seen = append(seen, res.Rules...)
			}
			d := drawPause(t, seen)
			if backwards {
				d = -min(d, day)
			}
			call := draw(&sides[0])
			if d != 0 {
				sides[0].advance(d)
				sides[1].advance(d)
			}
			require.Equal(t, call(&sides[0]), call(&sides[1]))
		}
	})
}

func TestMemoryAgreesWithRedisWhilePlansChange(t *testing.T) {
	agree(t, 25, func(t *rapid.T) func(*side) func(*side) any {
		specs := drawSpecs(t)
		var plan Policy
		limiters := map[*side]*Limiter{}
		policy := make(Policy, len(specs))
		for i := range specs {
			policy[i] = RuleFunc(func(ctx context.Context, subject string, now time.Time) (Limit, error) {
				return plan[i].Limit(ctx, subject, now)
			})
		}
		return func(first *side) func(*side) any {
			if i := rapid.IntRange(-2*len(specs), len(specs)-1).Draw(t, "change"); i >= 0 {
				specs[i] = specs[i].drawNumbers(t)
			}
			plan = drawPolicy(t, specs)
			op := rapid.SampledFrom([]string{"allow", "refund", "allow", "settle", "charge", "release"}).Draw(t, "op")
			cost, earlier := int(drawCost(t, specs)), len(first.results)-1-rapid.IntRange(0, len(first.results)).Draw(t, "earlier")
			return func(s *side) any {
				if limiters[s] == nil {
					limiters[s] = build(t, s.pool, "test", policy)
				}
				l := limiters[s]
				switch {
				case op == "charge":
					require.NoError(t, l.Charge(ctx, "alice", cost))
				case op == "allow" || earlier < 0:
					res, err := l.AllowN(ctx, "alice", cost)
					s.results = append(s.results, res)
					return []any{visible(res), fmt.Sprint(err)}
				case op == "refund":
					require.NoError(t, s.results[earlier].Refund(ctx))
				case op == "settle":
					if err := s.results[earlier].Settle(ctx, l.For("alice").Cost(cost)); err != nil {
						require.ErrorIs(t, err, ErrInvalid, "it was settled or refunded before")
						return err.Error()
					}
				default:
					s.results[earlier].Hold(ctx)()
				}
				res, err := l.Peek(ctx, "alice")
				return []any{visible(res), fmt.Sprint(err)}
			}
		}
	})
}

func TestMemoryAgreesWithRedisOnCodes(t *testing.T) {
	agree(t, 10, func(t *rapid.T) func(*side) func(*side) any {
		kinds := []string{"sliding", "bucket", "backoff", "window", "cooldown", "daily"}
		rule := func() Policy { return Policy{drawSpec(t, kinds).limit()} }
		cfg := CodesConfig{Length: 10, Attempts: 2, TTL: time.Duration(rapid.SampledFrom(spans).Draw(t, "ttl")) * ms, Sends: rule(), Guesses: rule()}
		extra := rule()
		return func(first *side) func(*side) any {
			op := rapid.SampledFrom([]string{"issue", "verify", "check", "issue", "verify", "refund", "unlock"}).Draw(t, "op")
			target := Target{To: "alice", Session: rapid.SampledFrom([]string{"cookie", ""}).Draw(t, "session")}
			trusted, right, also := rapid.Bool().Draw(t, "trusted"), rapid.Bool().Draw(t, "right"), rapid.IntRange(0, 1).Draw(t, "also")
			last := len(first.codes) - 1
			return func(s *side) any {
				c, reqs := buildCodes(t, s.pool, cfg), []Request{build(t, s.pool, "ip", extra).For("home")}[:also]
				if trusted {
					c = c.Device(remember(t, c, "alice"))
				}
				var code Code
				var err error
				typed := "0000000000"
				if right && last >= 0 {
					typed = s.codes[last].Digits()
				}
				switch {
				case op == "issue" || last < 0:
					if code, err = c.Issue(ctx, target, reqs...); err == nil {
						s.codes = append(s.codes, code)
					}
				case op == "verify":
					err = c.Verify(ctx, target, typed, reqs...)
				case op == "check":
					err = c.Check(ctx, target, typed, reqs...)
				case op == "refund":
					err = s.codes[last].Refund(ctx)
				default:
					err = c.Unlock(ctx, "alice")
				}
				status := peekCode(t, c, target, reqs...)
				s.results = append(s.results, status.Result)
				return []any{fmt.Sprint(err), code.ResendAfter, code.Resent, visible(status.Result), status.ExpiresIn, status.AttemptsLeft}
			}
		}
	})
}

// A gate is a pool that gives no connection while it is shut, so that calls queue for one batch.
type gate struct {
	Pool
	opened atomic.Pointer[chan struct{}]
}

func (g *gate) shut() (open func()) {
	opened := make(chan struct{})
	g.opened.Store(&opened)
	return func() { close(opened) }
}

func (g *gate) GetContext(ctx context.Context) (redis.Conn, error) {
	<-*g.opened.Load()
	return g.Pool.GetContext(ctx)
}

// The script reads all of a batch's keys once, so each job must see what the earlier ones wrote.
// The updates of a batch run before its decisions.
func TestABatchForOneSubjectAgreesWithCallsOneByOne(t *testing.T) {
	t.Parallel()
	open := onRedis(t)
	limits := []Limit{Window(4, minute), Bucket(3, second, 4), Cooldown(second), Sliding(4, minute), Concurrent(3, minute), Backoff(hour, 0, 0, second), Blocklist()}
	rapid.Check(t, func(t *rapid.T) {
		pool, advanceRedis := open(noon)
		inMemory, advanceMemory := memoryAt(noon)
		var policy Policy
		for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, len(limits)-1), 1, 2, rapid.ID).Draw(t, "limits") {
			policy = append(policy, limits[i])
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			counted := &tap{Pool: pool}
			gated := &gate{Pool: counted}
			batched, oneByOne := build(t, gated, "test", policy), build(t, inMemory, "test", policy)
			var earlier [][2]Result
			for range 3 {
				ops := rapid.SliceOfN(rapid.SampledFrom([]string{"allow", "refund", "allow", "peek", "charge", "block", "reset"}), 3, 8).Draw(t, "ops")
				results, openGate := make([][2]Result, len(ops)+1), gated.shut()
				var calls sync.WaitGroup
				var decisions []func()
				for i, op := range append(ops, "peek") {
					refunded := recent(t, "refunded", append([][2]Result{{}}, earlier...))
					alone := func() { results[i][0] = callByName(oneByOne, op, refunded[0]) }
					if op == "allow" || op == "peek" {
						decisions = append(decisions, alone)
					} else {
						alone()
					}
					calls.Go(func() { results[i][1] = callByName(batched, op, refunded[1]) })
					synctest.Wait()
				}
				for _, decide := range decisions {
					decide()
				}
				openGate()
				calls.Wait()
				time.Sleep(2 * minute) // lets the workers end, and give back their connections
				if counted.calls.Swap(0) != 1 {
					t.Skip("the calls were sent in several scripts, which have no order")
				}
				for i, pair := range results {
					require.Equal(t, visible(pair[0]), visible(pair[1]), "call %d", i+1)
				}
				if !slices.Contains(ops, "reset") { // a charge that races with a reset gets no refund
					earlier = append(earlier, results...)
				}
				advanceRedis(400 * ms)
				advanceMemory(400 * ms)
			}
		})
	})
}

// callByName ignores errors, which show as a zero Result or as a counter that differs.
func callByName(l *Limiter, op string, refunded Result) (res Result) {
	switch op {
	case "allow":
		res, _ = l.Allow(ctx, "alice")
	case "peek":
		res, _ = l.Peek(ctx, "alice")
	case "refund":
		_ = refunded.Refund(ctx)
	case "charge":
		_ = l.Charge(ctx, "alice", 2)
	case "block":
		_ = l.Block(ctx, "alice", 500*ms)
	default:
		_ = l.Reset(ctx, "alice")
	}
	return res
}

func TestARuleIsAskedAgainWhenItsBatchHasAFixedLimitOfTheSameSpan(t *testing.T) {
	pool, _ := onRedis(t)(noon)
	synctest.Test(t, func(t *testing.T) { // the host's clock is years behind
		defer time.Sleep(2 * minute)
		gated, today := &gate{Pool: pool}, time.Now()
		fixed := build(t, gated, "fixed", Policy{Between(5, today, today.Add(day))})
		daily := build(t, gated, "daily", Policy{Daily(5, time.UTC)})
		time.AfterFunc(ms, gated.shut())
		inTurn(3, func(i int) {
			_, err := []*Limiter{fixed, daily, fixed}[i].Allow(ctx, strconv.Itoa(i))
			assert.ErrorIs(t, err, []error{ErrNever, nil, ErrNever}[i])
		})
	})
}
