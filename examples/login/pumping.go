package main

// This file is the recipe against SMS pumping, where a bot asks for codes to
// many numbers because it gets part of the fee for each message.
//
// One global budget would let the bot lock out everyone. Caps for each range of
// numbers and each country stop it sooner, and only where it is. Browsers with a
// device token have a second set of the same caps, so returning users still get
// in. They are not exempt, or the bot would verify each number once and come back.
//
// simulation_test.go measures the recipe.

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/phone"
)

// The honest traffic that the caps are sized for. Replace it with your own.
const (
	dailyMessages     = 5500   // on a normal day, resends included
	dailyBudget       = 8000   // the most that you will pay for
	peakHourRatio     = 1.7    // the busiest hour, over the mean hour
	trustedShare      = 0.6    // of messages, to browsers with a device token
	busiestRangeShare = 0.0105 // of messages, to the busiest phone.Range
	otherCountryShare = 0.02   // of messages, to each country that is not listed below
)

var countryShares = map[string]float64{"CN": 0.35, "GB": 0.25, "US": 0.15, "IN": 0.10, "BR": 0.08, "DE": 0.07}

// capFor returns a limit that honest traffic with this mean rarely reaches. It
// allows 25% of growth, three standard deviations of a Poisson count, and two more.
func capFor(mean float64) int {
	return int(1.25*mean + 3*math.Sqrt(mean) + 2)
}

// largestSliding is the most that limiter.Sliding counts. A larger cap is a fixed window.
const largestSliding = 10_000

// caps returns limits by hour and by day, given each subject's mean messages a day.
func caps(perDay func(subject string) float64) limiter.Policy {
	capped := func(span time.Duration, partOfDay float64) limiter.RuleFunc {
		return func(_ context.Context, subject string, _ time.Time) (limiter.Limit, error) {
			n := capFor(perDay(subject) * partOfDay)
			if n > largestSliding {
				return limiter.Window(n, span), nil
			}
			return limiter.Sliding(n, span), nil
		}
	}
	return limiter.Policy{capped(time.Hour, peakHourRatio/24), capped(24*time.Hour, 1)}
}

// A capSet limits the messages of one kind of browser: with a device token, or without.
type capSet struct{ byRange, byCountry, budget *limiter.Limiter }

// newCapSet returns the caps for a share of the traffic.
func newCapSet(pool limiter.Pool, name string, share float64, opts ...limiter.Option) (capSet, error) {
	perRange := func(string) float64 { return dailyMessages * share * busiestRangeShare }
	perCountry := func(country string) float64 {
		return dailyMessages * share * cmp.Or(countryShares[country], otherCountryShare)
	}
	var set capSet
	var errs [3]error
	set.byRange, errs[0] = limiter.New(pool, name+"-range", caps(perRange), opts...)
	set.byCountry, errs[1] = limiter.New(pool, name+"-country", caps(perCountry), opts...)
	set.budget, errs[2] = limiter.New(pool, name+"-budget", limiter.Policy{limiter.Daily(int(dailyBudget*share), time.UTC)}, opts...)
	return set, errors.Join(errs[:]...)
}

// requests returns what one message to an E.164 number is charged to.
func (s capSet) requests(to string) []limiter.Request {
	country := cmp.Or(phone.Country(to), "none") // a satellite number has no country
	return []limiter.Request{s.byRange.For(phone.Range(to)), s.byCountry.For(country), s.budget.For("all")}
}
