package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

// UsageOf is a Usage that must give no error.
func UsageOf(t require.TestingT, l *Limiter, subject string) []Usage {
	usage, err := l.Usage(ctx, subject)
	require.NoError(t, err)
	return usage
}

// figures are what a Usage adds to its Status.
type figures struct {
	used       int
	resetAfter time.Duration
}

// figuresOf returns those of alice's only rule, and checks that the rest is as from Peek.
func figuresOf(t *testing.T, l *Limiter) figures {
	usage := UsageOf(t, l, "alice")
	require.Len(t, usage, 1)
	assert.Equal(t, Peek(t, l, "alice").Rules[0], usage[0].Status)
	return figures{usage[0].Used, usage[0].ResetAfter}
}

var usageTests = tests{
	"each rule after one call, and a charge ten seconds later": func(t *testing.T, s store) {
		const untilMidnight, untilFebruary = 12 * hour, 16*day + 12*hour
		cases := map[string]struct {
			limit         Limit
			unused, after figures
		}{
			"window":     {Window(1000, minute), figures{}, figures{1460, 50 * second}},
			"shadow":     {Window(1000, minute).Shadow(), figures{}, figures{1460, 50 * second}},
			"daily":      {Daily(1000, time.UTC), figures{0, untilMidnight}, figures{1460, untilMidnight - 10*second}},
			"monthly":    {Monthly(1000, time.UTC), figures{0, untilFebruary}, figures{1460, untilFebruary - 10*second}},
			"between":    {Between(1000, Noon, Noon.Add(hour)), figures{0, hour}, figures{1460, hour - 10*second}},
			"bucket":     {Bucket(1, minute, 1000), figures{}, figures{1460, 1460*minute - 10*second}},
			"sliding":    {Sliding(1000, minute), figures{}, figures{1460, minute}},
			"concurrent": {Concurrent(5, minute), figures{}, figures{1, 50 * second}},
			"cooldown":   {Cooldown(minute), figures{}, figures{2, 50 * second}},
			"backoff":    {Backoff(day, minute, hour), figures{}, figures{1, hour}},
		}
		for name, c := range cases {
			l := Build(t, s.pool, name, Policy{c.limit})
			assert.Equal(t, c.unused, figuresOf(t, l), name)
			Admit(t, l.For("alice"))
		}
		s.advance(10 * second)
		for name, c := range cases {
			l := Build(t, s.pool, name, Policy{c.limit})
			require.NoError(t, l.Charge(ctx, "alice", 1459))
			assert.Equal(t, c.after, figuresOf(t, l), name)
		}
	},

	"a lowered limit": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Concurrent(3, minute)})
		for range 3 {
			Admit(t, l.For("alice"))
			s.advance(second)
		}
		assert.Equal(t, figures{3, 59 * second}, figuresOf(t, Build(t, s.pool, "test", Policy{Concurrent(1, minute)})))
	},

	"the largest debts": func(t *testing.T, s store) {
		for name, c := range map[string]struct {
			limit Limit
			want  figures
		}{
			"window":  {Window(1, minute), figures{1e12, minute}},
			"sliding": {Sliding(1, minute), figures{10_000, minute}},
			"bucket":  {Bucket(1e12, second, 1e12), figures{2e12, 2 * second}},
		} {
			l := Build(t, s.pool, name, Policy{c.limit})
			require.NoError(t, l.Charge(ctx, "alice", 1e12))
			require.NoError(t, l.Charge(ctx, "alice", 1e12))
			assert.Equal(t, c.want, figuresOf(t, l), name)
		}
	},

	"a Blocklist is listed only while it refuses, and Unlimited never": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Unlimited(), Blocklist()})
		assert.Empty(t, UsageOf(t, l, "alice"))
		require.NoError(t, l.Block(ctx, "alice", hour))
		assert.Equal(t, figures{1, hour}, figuresOf(t, l))
		assert.Empty(t, UsageOf(t, Build(t, s.pool, "test", Policy{Unlimited()}), "alice"))
	},

	"a Between before it begins, and when it is over": func(t *testing.T, s store) {
		sale := Between(5, Noon.Add(hour), Noon.Add(3*hour))
		l := Build(t, s.pool, "test", Policy{sale})
		assert.Equal(t, figures{0, 3 * hour}, figuresOf(t, l))
		s.advance(hour)
		Admit(t, l.For("alice"))
		s.advance(2 * hour)
		over := Usage{Status: Status{Limiter: "test", Rule: "between", Limit: 5, Period: 2 * hour, RetryAfter: 2 * hour}}
		assert.Equal(t, []Usage{over}, UsageOf(t, l, "alice"))
		assert.Equal(t, []Usage{over}, UsageOf(t, Build(t, s.pool, "test", Policy{Hidden(sale)}), "alice"))
	},
}
