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
		"rule 1 (concurrent) and rule 2":     {Concurrent(5, time.Minute), Concurrent(2, time.Hour)},
		"rule 1 (backoff) and rule 2":        {Backoff(time.Hour, 0), Backoff(time.Hour, time.Second)},
	} {
		_, err := New(memory.NewPool(), "test", policy)
		assert.ErrorContains(t, err, want)
	}
}
