// Each simulation runs on one goroutine, so the race detector would only slow it.

//go:build !race

package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
	"github.com/limiter/limiter/phone"
)

// The traffic is a model. It runs for three days, and the last is reported.
//
//   - Each honest sign-in has its own number and IP address. They come at 1 − 0.7 cos(2πt / day)
//     times the mean rate. Some resend, and 60% have a device token. A user counts as refused
//     if either request is.
//   - The countries have the shares in pumping.go. Their ranges are weighted by 1 / √rank.
//   - Each request of the bot is for a new number. Its ranges are split evenly between two
//     countries, busiest first.
//   - A bot that comes back did the same the day before, and verified every code. Half its
//     requests use those tokens.

var seeds = flag.Uint64("seeds", 0, "how many times to simulate every bot; by default one bot is simulated once, to save time")

const (
	days = 3 // the last is reported, when every sliding window is full

	dailySignIns     = 5000
	resendShare      = 0.1
	resendDelay      = 90 * time.Second
	rangesPerCountry = 300

	botRequests      = 10_000
	botAddresses     = 2000
	botFrom, botSpan = 9 * time.Hour, 6 * time.Hour // the busiest hours
)

// A country's ranges are consecutive, from the busiest.
type country struct {
	code       string
	firstRange int
}

var (
	countries    = []country{{"CN", 861350000}, {"GB", 44740000}, {"US", 1212200}, {"IN", 91810000}, {"BR", 551196000}, {"DE", 491512000}}
	botCountries = []country{countries[1], countries[4]} // 25% and 8% of the honest traffic
)

// A bot asks for codes to new numbers in its ranges. One that comes back did so
// the day before too, verified every code, and uses those tokens for half its requests.
type bot struct {
	ranges    int
	comesBack bool
}

// A request asks for one message.
type request struct {
	at   time.Duration // since the start of the day
	user int           // the index of an honest user, or -1 for the bot
	caller
}

// A simulation runs the example's limits on the memory store, with its own clock.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	pool   *memory.Pool
	limits *limits
	issue  func(caller) (limiter.Code, error)
	taken  map[int]int // how many numbers of each range are in use
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: midnight, taken: map[int]int{}}
	s.pool = memory.NewPool(memory.WithClock(func() time.Time { return s.now }))
	var err error
	s.limits, err = newLimits(s.pool, oneSecret, reviewer{})
	require.NoError(t, err)
	s.issue = func(c caller) (limiter.Code, error) { return s.limits.issue(t.Context(), c) }
	return s
}

// newNumber returns a number that nobody has used.
func (s *simulation) newNumber(c country, rank int) string {
	s.taken[c.firstRange+rank]++
	return fmt.Sprintf("+%d%04d", c.firstRange+rank, s.taken[c.firstRange+rank])
}

// weighted returns a function that draws an index below n, in proportion to its weight.
func (s *simulation) weighted(n int, weight func(i int) float64) func() int {
	sums, total := make([]float64, n), 0.0
	for i := range sums {
		total += weight(i)
		sums[i] = total
	}
	return func() int {
		i, _ := slices.BinarySearch(sums, s.random.Float64()*total)
		return i
	}
}

// honestDay returns a day's sign-ins, each with its own number and IP address.
func (s *simulation) honestDay() (requests []request) {
	const secondsInDay = int(day / time.Second)
	second := s.weighted(secondsInDay, func(i int) float64 { return 1 - 0.7*math.Cos(2*math.Pi*float64(i)/float64(secondsInDay)) })
	country := s.weighted(len(countries), func(i int) float64 { return countryShares[countries[i].code] })
	rank := s.weighted(rangesPerCountry, func(i int) float64 { return 1 / math.Sqrt(float64(i+1)) })
	for user := range dailySignIns {
		number := s.newNumber(countries[country()], rank())
		r := request{time.Duration(second()) * time.Second, user, caller{target: limiter.Target{To: number}, ip: "home of " + number}}
		if s.random.Float64() < trustedShare {
			var err error
			r.deviceToken, err = s.limits.codes.Remember(number)
			require.NoError(s.t, err)
		}
		requests = append(requests, r)
		if s.random.Float64() < resendShare {
			r.at = min(r.at+resendDelay, day)
			requests = append(requests, r)
		}
	}
	return requests
}

// botDay returns a day's attack. Known has the numbers that the bot has tokens for.
func (s *simulation) botDay(b bot, known []caller) (requests []request) {
	for i := range botRequests {
		r := request{at: botFrom + time.Duration(s.random.Int64N(int64(botSpan))), user: -1}
		if len(known) > 0 && i%2 == 0 {
			r.caller = known[s.random.IntN(len(known))]
		} else {
			pick := s.random.IntN(b.ranges)
			r.target.To = s.newNumber(botCountries[pick%2], pick/2)
		}
		r.ip = fmt.Sprint("bot ", i%botAddresses)
		requests = append(requests, r)
	}
	return requests
}

// run returns, for the last day, the percentage of the bot's messages that were
// sent, and of honest users who had a request refused.
func (s *simulation) run(b bot) (botSent, usersRefused float64) {
	var sent, known []caller
	var refused map[int]bool
	for today := range days {
		requests := s.honestDay()
		if b.ranges > 0 && (today == days-1 || today == days-2 && b.comesBack) {
			requests = append(requests, s.botDay(b, known)...)
		}
		slices.SortStableFunc(requests, func(a, b request) int { return cmp.Compare(a.at, b.at) })
		sent, refused = nil, map[int]bool{}
		for _, r := range requests {
			s.now = midnight.Add(time.Duration(today)*day + r.at)
			switch code, err := s.issue(r.caller); {
			case err != nil:
				require.True(s.t, errors.As(err, new(*limiter.RefusedError)), err)
				if r.user >= 0 {
					refused[r.user] = true
				}
			case r.user < 0:
				require.NoError(s.t, s.limits.verify(s.t.Context(), r.caller, code.Digits()))
				r.deviceToken, err = s.limits.codes.Remember(code.To)
				require.NoError(s.t, err)
				sent = append(sent, r.caller)
			}
		}
		known = sent
	}
	return 100 * float64(len(sent)) / botRequests, 100 * float64(len(refused)) / dailySignIns
}

// eachSeed runs a simulation for each seed, and logs and returns the results.
func eachSeed(t *testing.T, b bot, prepare func(*simulation)) (botSent, usersRefused []float64) {
	for seed := range max(*seeds, 1) {
		s := newSimulation(t, seed)
		prepare(s)
		sent, refused := s.run(b)
		botSent, usersRefused = append(botSent, sent), append(usersRefused, refused)
	}
	t.Logf("bot's messages sent: %.1f to %.1f%%; honest users refused: %.2f to %.2f%%",
		slices.Min(botSent), slices.Max(botSent), slices.Min(usersRefused), slices.Max(usersRefused))
	return botSent, usersRefused
}

func TestPumpingSendsLittleAndRefusesFew(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		bot
		maxSent, maxRefused float64
	}{
		{"no bot", bot{}, 0, 0.2},
		{"6 ranges", bot{6, false}, 3, 2},
		{"2000 ranges", bot{2000, false}, 7, 7},
		{"comes back to 6 ranges", bot{6, true}, 7, 4},
		{"comes back to 2000 ranges", bot{2000, true}, 15, 14},
	} {
		t.Run(c.name, func(t *testing.T) {
			if *seeds == 0 && c.bot != (bot{6, true}) {
				t.Skip("needs -seeds")
			}
			t.Parallel()
			sent, refused := eachSeed(t, c.bot, func(*simulation) {})
			assert.LessOrEqual(t, slices.Max(sent), c.maxSent)
			assert.LessOrEqual(t, slices.Max(refused), c.maxRefused)
		})
	}
}

func TestPumpingDefeatsABudgetAlone(t *testing.T) {
	t.Parallel()
	sent, refused := eachSeed(t, bot{ranges: 2000}, func(s *simulation) {
		budget, err := limiter.New(s.pool, "budget", limiter.Policy{limiter.Daily(dailyBudget, time.UTC)})
		require.NoError(t, err)
		s.issue = func(c caller) (limiter.Code, error) {
			return s.limits.codes.Issue(t.Context(), c.target, s.limits.untrusted.byIP.For(c.ip), budget.For("all"))
		}
	})
	assert.Greater(t, slices.Min(sent), 40.0)
	assert.Greater(t, slices.Min(refused), 40.0)
}

func TestSimulatedNumbersAreInTheirCountryAndRange(t *testing.T) {
	s := newSimulation(t, 0)
	for _, c := range countries {
		last := rangesPerCountry - 1
		if slices.Contains(botCountries, c) {
			last = 999
		}
		for rank := range last + 1 {
			number := s.newNumber(c, rank)
			require.Equal(t, c.code, phone.Country(number), number)
			require.Equal(t, fmt.Sprint("+", c.firstRange+rank), phone.Range(number))
		}
	}
}
