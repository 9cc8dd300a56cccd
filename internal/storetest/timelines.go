package storetest

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

type timeline struct {
	start  time.Time // default Noon
	policy Policy
	steps  []step
}

// A step moves the clock, does what its other inputs say, calls AllowN, and
// says what the deciding rule reports. Earlier steps are numbered from 1.
type step struct {
	after   time.Duration
	charge  int
	settle  int // the step to settle at the cost in actual
	actual  int
	invalid bool // that settlement is ErrInvalid
	refund  int  // the step to refund
	release int  // the step to hold and release
	block   time.Duration
	unblock bool
	reset   bool
	cost    int // 0 means 1

	left  int
	retry time.Duration // 0 means admitted
	rule  string        // not checked if empty
	never bool
}

func (s step) prepare(t *testing.T, l *Limiter, earlier []Result) {
	require.NoError(t, l.Charge(ctx, "alice", s.charge))
	if s.settle > 0 {
		var want error
		if s.invalid {
			want = ErrInvalid
		}
		require.ErrorIs(t, earlier[s.settle-1].Settle(ctx, l.For("alice").Cost(s.actual)), want)
	}
	if s.refund > 0 {
		require.NoError(t, earlier[s.refund-1].Refund(ctx))
	}
	if s.release > 0 {
		earlier[s.release-1].Hold(ctx)()
	}
	if s.block > 0 {
		require.NoError(t, l.Block(ctx, "alice", s.block))
	}
	if s.unblock {
		require.NoError(t, l.Unblock(ctx, "alice"))
	}
	if s.reset {
		require.NoError(t, l.Reset(ctx, "alice"))
	}
}

func (line timeline) run(t *testing.T, open Open) {
	pool, advance := open(t, cmp.Or(line.start, Noon))
	l := Build(t, pool, "test", line.policy)
	var results []Result
	for i, step := range line.steps {
		advance(step.after)
		step.prepare(t, l, results)
		res, err := l.AllowN(ctx, "alice", max(step.cost, 1))
		results = append(results, res)

		if step.never {
			require.ErrorIs(t, err, ErrNever, "step %d", i+1)
		} else {
			require.NoError(t, err, "step %d", i+1)
		}
		require.Equal(t, step.retry, res.RetryAfter, "step %d", i+1)
		require.Equal(t, step.retry == 0 && !step.never, res.Allowed, "step %d", i+1)
		require.Equal(t, step.left, res.Remaining, "step %d", i+1)
		require.Equal(t, cmp.Or(step.rule, res.Rule), res.Rule, "step %d", i+1)
	}
}

var timelines = map[string]timeline{
	"a window admits n in each of three windows": {policy: Policy{Window(3, minute)}, steps: []step{
		{left: 2, rule: "window"}, {left: 1}, {left: 0}, {retry: minute},
		{after: minute, left: 2}, {after: 20 * second, left: 1}, {left: 0}, {retry: 40 * second},
		{after: 40*second - ms, retry: ms}, {after: ms, left: 2}, {left: 1}, {left: 0}, {retry: minute},
	}},
	"a refusal does not lengthen a cooldown": {policy: Policy{Cooldown(minute)}, steps: []step{
		{rule: "cooldown"}, {after: 45 * second, retry: 15 * second}, {after: 15 * second},
	}},
	"a cooldown admits one call of any cost": {policy: Policy{Cooldown(minute)}, steps: []step{
		{cost: 500}, {retry: minute},
	}},
	"quick taps do not burn the day": {policy: Policy{Daily(2, time.UTC), Cooldown(minute)}, steps: []step{
		{rule: "cooldown"}, {retry: minute, rule: "cooldown"}, {retry: minute}, {after: minute},
		{retry: 12*hour - minute, rule: "daily"},
	}},
	"the day's last second counts to the old day": {
		start: time.Date(2026, 1, 15, 23, 59, 59, 5e8, shanghai), policy: Policy{Daily(10, shanghai)}, steps: []step{
			{cost: 10}, {retry: 500 * ms}, {after: 499 * ms, retry: ms}, {after: ms, left: 9},
		}},
	"a day in Shanghai ends at 16:00 UTC": {policy: Policy{Daily(1, shanghai)}, steps: []step{
		{}, {retry: 4 * hour}, {after: 4 * hour},
	}},
	"a day that loses an hour": {
		start: time.Date(2026, 3, 8, 0, 30, 0, 0, newYork), policy: Policy{Daily(1, newYork)}, steps: []step{
			{}, {retry: 81_000 * second},
		}},
	"a day that gains an hour": {
		start: time.Date(2026, 11, 1, 0, 30, 0, 0, newYork), policy: Policy{Daily(1, newYork)}, steps: []step{
			{}, {retry: 88_200 * second},
		}},
	"Redis's day applies when its clock is years ahead": {
		start: time.Date(2071, 6, 1, 23, 0, 0, 0, time.UTC), policy: Policy{Daily(1, time.UTC)}, steps: []step{
			{}, {retry: hour}, {after: hour},
		}},
	"a month follows the calendar": {
		start: time.Date(2028, 2, 28, 0, 0, 0, 0, london), policy: Policy{Monthly(2, london)}, steps: []step{
			{cost: 2, rule: "monthly"}, {retry: 2 * day}, {after: 2 * day, cost: 2}, {retry: 31*day - hour},
		}},
	"two zones with one day count a call once": {policy: Policy{Daily(3, time.UTC), Daily(2, london).Named("uk")}, steps: []step{
		{left: 1, rule: "uk"}, {left: 0}, {retry: 12 * hour, rule: "uk"},
	}},
	"a refused cost leaves room for a smaller one": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 8, left: 2}, {cost: 5, left: 2, retry: minute}, {cost: 1, left: 1},
	}},
	"a cost above the limit is never admitted, and is free": {policy: Policy{Window(500, hour), Window(20, minute)}, steps: []step{
		{cost: 200, never: true}, {cost: 20},
	}},
	"a Between waits for its start and is over at its end": {policy: Policy{Between(2, Noon.Add(hour), Noon.Add(2*hour))}, steps: []step{
		{retry: hour, left: 2, rule: "between"}, {after: hour - ms, retry: ms, left: 2}, {after: ms, left: 1}, {},
		{retry: hour}, {after: hour, never: true},
	}},
	"the longest wait decides": {policy: Policy{Window(1, minute), Window(1, hour).Named("hourly"), Cooldown(second)}, steps: []step{
		{rule: "window"}, {retry: hour, rule: "hourly"},
	}},
	"a sliding limit frees each unit after its span": {policy: Policy{Sliding(3, minute)}, steps: []step{
		{left: 2, rule: "sliding"}, {after: 50 * second, cost: 2}, {retry: 10 * second}, {cost: 2, retry: minute},
		{after: 10 * second}, {retry: 50 * second}, {after: 50 * second, left: 1},
	}},
	"a bucket refills in thirds of a second with no drift": {policy: Policy{Bucket(3, second, 3)}, steps: []step{
		{cost: 3, rule: "bucket"}, {retry: 334 * ms}, {after: 334 * ms}, {retry: 333 * ms}, {after: 333 * ms},
		{retry: 333 * ms}, {after: 333 * ms}, {retry: 334 * ms}, {after: hour, left: 2},
	}},
	"a bucket refills at a million a second": {policy: Policy{Bucket(1e6, second, 1e6)}, steps: []step{
		{cost: 1e6}, {retry: ms}, {after: ms, left: 999}, {after: 499 * ms, cost: 499_999}, {retry: ms},
	}},
	"a bucket of 10 a day admits 19 in its first day": {policy: Policy{Bucket(10, day, 10)}, steps: []step{
		{cost: 10}, {after: day - ms, cost: 9}, {retry: ms},
	}},
	"a charge overdraws until the window ends": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 9, left: 1}, {after: second, charge: 500, retry: 59 * second}, {after: 59 * second, left: 9},
	}},
	"a charge overdraws a bucket until it is repaid": {policy: Policy{Bucket(1, second, 10)}, steps: []step{
		{charge: 100, retry: 91 * second}, {after: 91 * second},
	}},
	"a bucket's debt stops at 100 years": {policy: Policy{Bucket(1, day, 1)}, steps: []step{
		{charge: 1e12, retry: 36_500 * day}, {charge: 1e12, retry: 36_500 * day},
	}},
	"a refund is given once": {policy: Policy{Window(3, minute)}, steps: []step{
		{left: 2}, {left: 1}, {refund: 2, left: 1}, {refund: 2, left: 0},
	}},
	"a refund never credits a later window": {policy: Policy{Window(3, minute)}, steps: []step{
		{left: 2}, {after: minute, left: 2}, {refund: 1, left: 1},
	}},
	"a refund never credits a later day": {policy: Policy{Daily(3, time.UTC)}, steps: []step{
		{left: 2}, {after: 12 * hour, left: 2}, {refund: 1, left: 1},
	}},
	"a refund never credits a bucket that has been full since": {policy: Policy{Bucket(1, second, 3)}, steps: []step{
		{left: 2}, {after: second, cost: 3}, {refund: 1, retry: second},
	}},
	"a refund after a reset credits nobody else": {policy: Policy{Daily(3, time.UTC)}, steps: []step{
		{left: 2}, {reset: true, left: 2}, {refund: 1, left: 1},
	}},
	"a window refunded to zero is closed": {policy: Policy{Window(1, minute)}, steps: []step{
		{}, {after: 50 * second, refund: 1}, {retry: minute},
	}},
	"a refund takes its own unit from a sliding limit": {policy: Policy{Sliding(2, minute)}, steps: []step{
		{left: 1}, {after: 10 * second}, {refund: 1}, {retry: minute},
	}},
	"refunding a refusal does nothing": {policy: Policy{Window(1, minute)}, steps: []step{
		{}, {retry: minute}, {refund: 2, retry: minute},
	}},
	"a reset clears every algorithm": {policy: Policy{Cooldown(hour), Daily(1, shanghai), Sliding(1, hour), Bucket(1, hour, 1)}, steps: []step{
		{}, {retry: 4 * hour}, {reset: true},
	}},
	"the largest amounts stay exact": {policy: Policy{Window(1e12, 400*day), Bucket(1e12-1, 400*day, 1e12)}, steps: []step{
		{cost: 1e12 - 2, left: 2}, {left: 1}, {cost: 2, left: 1, retry: 400 * day}, {},
	}},

	"a late refund to a bucket gives only what has not refilled": {policy: Policy{Bucket(1000, minute, 1000)}, steps: []step{
		{cost: 1000}, {after: 59 * second, cost: 980, left: 3}, {refund: 1, cost: 20}, {retry: 60 * ms},
	}},
	"a refund to a bucket is whole while older debt took the refill": {policy: Policy{Bucket(1000, minute, 1000)}, steps: []step{
		{cost: 900, left: 100}, {cost: 100}, {after: second, refund: 2, cost: 116}, {retry: 20 * ms},
	}},
	"older debt that was refunded took no refill": {policy: Policy{Bucket(1000, minute, 1000)}, steps: []step{
		{cost: 500, left: 500}, {cost: 500}, {refund: 1, cost: 501, left: 500, retry: 60 * ms},
		{after: 15 * second, cost: 750}, {refund: 2, left: 249},
	}},
	"a refund to a bucket keeps the fractions of a unit": {policy: Policy{Bucket(1, second, 2)}, steps: []step{
		{left: 1}, {after: 250 * ms}, {refund: 1, cost: 2, left: 1, retry: second},
	}},
	"a refund to a bucket knows the fraction that was owed before": {policy: Policy{Bucket(1, second, 3)}, steps: []step{
		{left: 2}, {after: 500 * ms, left: 1}, {after: second, cost: 2}, {refund: 2, cost: 2, left: 1, retry: second},
	}},
	"a credit of part of a unit counts as a whole one against later refunds": {policy: Policy{Bucket(1, second, 10)}, steps: []step{
		{cost: 2, left: 8}, {left: 7}, {left: 6},
		{after: 2500 * ms, refund: 2, cost: 10, left: 9, retry: second}, {refund: 3, cost: 10, left: 9, retry: 500 * ms},
	}},
	"a refund of a lapsed sliding unit takes no other": {policy: Policy{Sliding(2, minute)}, steps: []step{
		{left: 1}, {after: 30 * second}, {after: 30 * second}, {refund: 1, retry: 30 * second},
	}},

	"a slot is taken whatever the cost, and lapses after its lease": {policy: Policy{Concurrent(2, minute)}, steps: []step{
		{left: 1, rule: "concurrent"}, {after: 10 * second, cost: 1e12}, {retry: 50 * second},
		{after: 50*second - ms, retry: ms}, {after: ms}, {retry: 10 * second},
	}},
	"a refund frees its own slot": {policy: Policy{Concurrent(2, minute)}, steps: []step{
		{left: 1}, {after: 10 * second}, {refund: 2}, {retry: 50 * second}, {refund: 1}, {retry: minute},
	}},
	"a lapsed slot's refund or release frees no other": {policy: Policy{Concurrent(1, minute)}, steps: []step{
		{}, {after: minute}, {release: 1, retry: minute}, {refund: 1, retry: minute},
	}},
	"a release frees the slot and nothing else": {policy: Policy{Concurrent(1, minute), Window(2, hour)}, steps: []step{
		{}, {release: 1}, {release: 2, retry: hour, rule: "window"}, {refund: 2}, {release: 1, retry: hour},
	}},
	"a refusal takes no slot": {policy: Policy{Concurrent(2, hour), Cooldown(second)}, steps: []step{
		{}, {retry: second}, {retry: second}, {after: second}, {after: second, retry: hour - 2*second},
	}},
	"a charge and a settlement leave slots alone": {policy: Policy{Concurrent(2, minute)}, steps: []step{
		{charge: 5, cost: 3, left: 1}, {settle: 1, actual: 9, cost: 3}, {settle: 2, actual: 0, retry: minute},
		{refund: 2, retry: minute}, {release: 2},
	}},

	"a backoff grows, and its last wait repeats": {policy: Policy{Backoff(hour, 30*second, minute, 5*minute)}, steps: []step{
		{rule: "backoff"}, {retry: 30 * second}, {after: 30 * second, cost: 1e12}, {after: minute - ms, retry: ms},
		{after: ms}, {retry: 5 * minute}, {after: 5 * minute}, {retry: 5 * minute},
	}},
	"a backoff is forgotten counting from the end of its wait": {policy: Policy{Backoff(hour, 30*second, 2*hour)}, steps: []step{
		{}, {after: 30*second + hour - ms}, {after: 90 * minute, retry: 30 * minute}, {after: 90 * minute}, {retry: 30 * second},
	}},
	"a backoff's wait may be 0": {policy: Policy{Backoff(hour, 0, 0, minute)}, steps: []step{
		{left: 1}, {left: 1}, {}, {retry: minute}, {after: minute + hour, left: 1}, {after: hour, left: 1}, {left: 1}, {},
	}},
	"a charge takes one step of a backoff": {policy: Policy{Backoff(hour, second, minute, hour)}, steps: []step{
		{charge: 50, retry: second}, {charge: 1, retry: minute}, {after: minute}, {retry: hour},
	}},
	"a charge never shortens a backoff's wait": {policy: Policy{Backoff(hour, minute, second)}, steps: []step{
		{}, {charge: 1, retry: minute}, {after: minute}, {retry: second},
	}},
	"the latest refund undoes a backoff's step and wait": {policy: Policy{Backoff(hour, second, minute, hour)}, steps: []step{
		{}, {after: second}, {refund: 2}, {retry: minute},
	}},
	"an earlier refund undoes a backoff's step alone": {policy: Policy{Backoff(hour, second, minute, hour)}, steps: []step{
		{}, {after: second}, {refund: 1, retry: minute}, {after: minute}, {retry: minute},
	}},
	"a refund after a backoff's wait still undoes its step": {policy: Policy{Backoff(hour, second, minute)}, steps: []step{
		{}, {after: 10 * second, refund: 1}, {retry: second},
	}},
	"the latest refund undoes the delay of forgetting": {policy: Policy{Backoff(hour, second, minute)}, steps: []step{
		{}, {after: hour}, {after: second, refund: 2}, {retry: second},
	}},
	"after the latest refund, the admission before it is the latest": {policy: Policy{Backoff(hour, second, minute), Window(99, day)}, steps: []step{
		{}, {after: hour}, {after: minute}, {refund: 3, cost: 100, never: true}, {refund: 2}, {retry: second},
	}},
	"a refund never undoes a step that followed forgetting": {policy: Policy{Backoff(hour, second, minute)}, steps: []step{
		{}, {after: hour + second}, {refund: 1, retry: second}, {after: second}, {retry: minute},
	}},
	"a refund keeps the wait of a later charge": {policy: Policy{Backoff(hour, second, minute)}, steps: []step{
		{}, {charge: 1, refund: 1, retry: minute},
	}},
	"steps beyond a backoff's last wait still count": {policy: Policy{Backoff(hour, 0, second)}, steps: []step{
		{left: 1}, {}, {after: second}, {after: second}, {refund: 2, retry: second}, {refund: 3, retry: second},
		{refund: 4}, {retry: second},
	}},

	"a block refuses until its end, and costs no quota": {policy: Policy{Blocklist(), Window(3, hour)}, steps: []step{
		{left: 2, rule: "window"}, {block: minute, retry: minute, rule: "blocked"}, {after: minute - ms, retry: ms}, {after: ms, left: 1},
	}},
	"a block keeps the later of two ends": {policy: Policy{Blocklist()}, steps: []step{
		{block: minute, retry: minute}, {block: minute, retry: minute}, {after: second, block: second, retry: 59 * second},
		{block: 400 * day, retry: 400 * day}, {after: 400 * day},
	}},
	"a block is rounded up to a millisecond": {policy: Policy{Blocklist()}, steps: []step{
		{block: ms + 1, retry: 2 * ms},
	}},
	"an unblock clears only the block": {policy: Policy{Blocklist(), Window(3, hour)}, steps: []step{
		{unblock: true, left: 2}, {block: day, retry: day}, {unblock: true, left: 1},
	}},
	"a reset leaves the block": {policy: Policy{Blocklist(), Window(3, hour)}, steps: []step{
		{left: 2}, {block: 365 * day, reset: true, retry: 365 * day}, {unblock: true, left: 2},
	}},
	"no charge, refund or settlement touches a block": {policy: Policy{Blocklist()}, steps: []step{
		{charge: 5, cost: 1e12}, {settle: 1, actual: 1e12}, {}, {block: minute, retry: minute},
		{refund: 2, retry: minute}, {settle: 3, retry: minute}, {charge: 1, retry: minute},
	}},
	"a reset clears slots and a backoff": {policy: Policy{Concurrent(1, hour), Backoff(hour, second, day)}, steps: []step{
		{}, {reset: true}, {refund: 1, retry: hour}, {release: 2, retry: second},
	}},

	"settling down gives back the difference": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 8, left: 2}, {settle: 1, actual: 3, left: 6}, {settle: 1, actual: 0, invalid: true, left: 5}, {refund: 1, left: 4},
	}},
	"settling up overdraws": {policy: Policy{Bucket(1, second, 10)}, steps: []step{
		{cost: 5, left: 5}, {settle: 1, actual: 20, retry: 11 * second},
	}},
	"settling after a refund is an error": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 8, left: 2}, {refund: 1, left: 9}, {settle: 1, actual: 10, invalid: true, left: 8},
	}},
	"settling at the same cost uses up the refund": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 8, left: 2}, {settle: 1, actual: 8, refund: 1, left: 1},
	}},
	"a later window gets an excess but no credit": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 5, left: 5}, {cost: 5}, {after: minute, left: 9}, {settle: 1, actual: 1, left: 8}, {settle: 2, actual: 7, left: 5},
	}},
	"an excess goes to the new day": {policy: Policy{Daily(10, time.UTC)}, steps: []step{
		{cost: 5, left: 5}, {after: 12 * hour, settle: 1, actual: 8, left: 6},
	}},
	"a sliding excess is counted from the settlement": {policy: Policy{Sliding(5, minute)}, steps: []step{
		{cost: 2, left: 3}, {after: 20 * second, settle: 1, actual: 5, cost: 2, retry: 40 * second}, {cost: 3, retry: minute},
	}},
	"settling down recovers no refill": {policy: Policy{Bucket(1, second, 10)}, steps: []step{
		{cost: 10}, {after: 8 * second, cost: 8}, {settle: 1, actual: 5, left: 1},
	}},
	"settling leaves a cooldown and a backoff alone": {policy: Policy{Cooldown(minute), Backoff(hour, second, hour)}, steps: []step{
		{cost: 5}, {settle: 1, actual: 0, retry: minute}, {after: minute, cost: 5}, {after: hour, settle: 3, actual: 9},
	}},
	"settling a refusal does nothing": {policy: Policy{Window(10, minute)}, steps: []step{
		{cost: 8, left: 2}, {cost: 5, left: 2, retry: minute}, {settle: 2, actual: 7, left: 1},
	}},
}
