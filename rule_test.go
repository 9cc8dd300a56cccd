package limiter_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func TestNewRejectsABadPolicy(t *testing.T) {
	for want, policy := range map[string]Policy{
		"1 to 16 rules, not 0":               nil,
		"1 to 16 rules, not 17":              slices.Repeat(Policy{Unlimited()}, 17),
		"rule 1 is nil":                      {RuleFunc(nil)},
		"rule 1 (window) and rule 2 (tight)": {Window(5, time.Minute), Window(1, 60*time.Second).Named("tight")},
		"rule 1 (daily) and rule 2 (daily)":  {Daily(5, storetest.Zone("Europe/London")), Daily(1, storetest.Zone("Europe/London"))},
		"rule 1 (monthly) and rule 2":        {Monthly(5, time.FixedZone("", 3600)), Monthly(1, time.FixedZone("", 3600))},
		"rule 1 (concurrent) and rule 2":     {Concurrent(5, time.Minute), Concurrent(2, time.Hour)},
		"rule 1 (backoff) and rule 2":        {Backoff(time.Hour, 0), Backoff(time.Hour, time.Second)},
	} {
		_, err := New(memory.NewPool(), "test", policy)
		assert.ErrorContains(t, err, want)
	}
}

func TestZonesOfOneNameAndDifferentOffsetsAreNoRepeats(t *testing.T) {
	now := time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	pool := memory.NewPool(memory.WithClock(func() time.Time { return now }))
	for _, name := range []string{"", "CST"} {
		east, west := time.FixedZone(name, 8*3600), time.FixedZone(name, -6*3600)
		l := storetest.Build(t, pool, "test", Policy{Daily(5, east), Daily(3, west), Monthly(50, east), Monthly(30, west)})
		rules := storetest.Allow(t, l, "alice").Rules
		assert.Equal(t, 4*time.Hour, rules[0].RefillAfter)
		assert.Equal(t, 18*time.Hour, rules[1].RefillAfter)
	}
}
