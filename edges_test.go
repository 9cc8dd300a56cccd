package limiter_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func limiterOfRule(t *testing.T, f func(subject string, now time.Time) Limit) *Limiter {
	return storetest.Build(t, memory.NewPool(), "test", Policy{storetest.RuleOf(f)})
}

var longAgo, farAhead = time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2190, 1, 1, 0, 0, 0, 0, time.UTC)

var moving = map[string]func(string, time.Time) Limit{
	"both edges":  func(_ string, now time.Time) Limit { return Between(3, now, now.Add(time.Hour)) },
	"the start":   func(_ string, now time.Time) Limit { return Between(3, now.UTC().Add(-time.Minute), farAhead) },
	"the end":     func(_ string, now time.Time) Limit { return Between(3, longAgo, now.AddDate(0, 0, 1)) },
	"until now":   func(_ string, now time.Time) Limit { return Between(3, now.Add(-time.Hour), now) },
	"a short one": func(_ string, now time.Time) Limit { return Between(3, now, now.Add(time.Second/2)) },
}

func TestABetweenThatMovesWithNowIsAnErrorByTheSecondCall(t *testing.T) {
	for name, rule := range moving {
		for _, pause := range []time.Duration{0, time.Millisecond, 7 * time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				l := limiterOfRule(t, rule)
				_, _ = l.Allow(t.Context(), "alice") // a fake clock shows nothing yet
				for range 3 {
					time.Sleep(pause)
					_, err := l.Allow(t.Context(), "alice")
					assert.ErrorContains(t, err, "Between moves with now", name, pause)
					assert.NotErrorIs(t, err, ErrInvalid, "the caller is not to blame")
				}
			})
		}
	}
}

func TestOnARealClockTheFirstCallFindsAMovingBetween(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(123_456) // a real clock has nanoseconds
		for name, rule := range moving {
			_, err := limiterOfRule(t, rule).Allow(t.Context(), "alice")
			assert.ErrorContains(t, err, "Between moves with now", name)
		}
	})
}

func TestABetweenThatMovesInWholeSecondsIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOfRule(t, func(_ string, now time.Time) Limit {
			return Between(3, time.Unix(now.Unix(), 0), time.Unix(now.Unix()+3600, 0))
		})
		storetest.Allow(t, l, "alice")
		time.Sleep(1300 * time.Millisecond)
		_, err := l.Allow(t.Context(), "alice")
		assert.ErrorContains(t, err, "Between moves with now")
	})
}

func TestOtherLimitsBetweenItsCallsDoNotHideAMovingBetween(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOfRule(t, func(plan string, now time.Time) Limit {
			if plan == "paid" {
				return Window(100, time.Hour)
			}
			return Between(3, now, now.Add(time.Hour))
		})
		storetest.Allow(t, l, "free")
		storetest.Allow(t, l, "paid")
		_, err := l.Allow(t.Context(), "free")
		assert.ErrorContains(t, err, "Between moves with now")
	})
}

func TestARuleWithFixedEdgesIsAskedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		l := limiterOfRule(t, func(subject string, now time.Time) Limit {
			asked++
			start := now.Truncate(time.Hour).Add(-time.Duration(len(subject)) * time.Minute)
			return Between(1000, start, start.Add(2*time.Hour))
		})
		for i := range 100 {
			storetest.Allow(t, l, []string{"al", "al", "alice"}[i%3])
			time.Sleep(97 * time.Second)
		}
		assert.Equal(t, 100, asked)
	})
}

func TestSpansThatFollowEachOtherOrStartAtAFirstCallAreFixed(t *testing.T) {
	var firstCalls sync.Map
	for name, rule := range map[string]func(string, time.Time) Limit{
		"each second": func(_ string, now time.Time) Limit {
			return Between(1, now.Truncate(time.Second), now.Truncate(time.Second).Add(time.Second))
		},
		"a trial whose start is stored rounded up": func(subject string, now time.Time) Limit {
			if first, found := firstCalls.LoadOrStore("rounded "+subject, now.Add(time.Microsecond)); found {
				now = first.(time.Time)
			}
			return Between(1, now.Add(-time.Hour), farAhead)
		},
		"a trial": func(subject string, now time.Time) Limit {
			first, _ := firstCalls.LoadOrStore(subject, now)
			return Between(1, first.(time.Time), first.(time.Time).Add(time.Hour))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := limiterOfRule(t, rule)
			for _, subject := range []string{"a", "b", "c", "d", "e", "f"} {
				require.True(t, storetest.Allow(t, l, subject).Allowed, name)
				storetest.Allow(t, l, subject)
				require.False(t, storetest.Allow(t, l, subject).Allowed, name)
				time.Sleep(999_999_999)
			}
		})
	}
}

func TestOnAClockThatStandsStillAFixedRuleIsAskedAgainOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, saleBegins := 0, time.Now().Add(time.Second/2)
		l := limiterOfRule(t, func(subject string, now time.Time) Limit {
			asked++
			if now.Before(saleBegins) {
				return Between(100*len(subject), longAgo, farAhead)
			}
			return Between(500, saleBegins, farAhead) // another span, and not the same one that has moved
		})
		for i := range 10 {
			storetest.Allow(t, l, []string{"al", "al", "alice"}[i%3])
		}
		assert.Equal(t, 11, asked)
	})
}
