package apitest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
)

// arriveAtRandom starts n calls at a mean rate, independently of each other, and waits for them.
func arriveAtRandom(random *rand.Rand, n, perSecond int, call func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { call(i) })
		time.Sleep(time.Duration(random.ExpFloat64() * float64(second) / float64(perSecond)))
	}
	calls.Wait()
}

func TestAPauseUnderASecondCostsNoPing(t *testing.T) {
	t.Parallel()
	const roundTrip, perSecond, callsInABurst = 30 * ms, 500, 300
	for _, pause := range []time.Duration{600 * ms, 950 * ms} {
		t.Run(pause.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				pool.MaxIdle = 32
				f.set(network{delay: roundTrip})
				l, random := build(t, pool, "test", plenty), rand.New(rand.NewPCG(1, 1))
				burst := func() []time.Duration {
					took := make([]time.Duration, callsInABurst)
					arriveAtRandom(random, callsInABurst, perSecond, func(i int) {
						took[i] = timed(func() { admit(t, l.For(fmt.Sprint(i))) })
					})
					time.Sleep(pause)
					return took
				}

				burst() // opens the connections
				took := slices.Concat(burst(), burst())
				slices.Sort(took)
				assert.LessOrEqual(t, took[len(took)*99/100], roundTrip*135/100)
			})
		})
	}
}

func TestIdleConnectionsThatDiedBesideBusyOnesCostNoError(t *testing.T) {
	t.Parallel()
	for _, roundTrip := range []time.Duration{30 * ms, 300 * ms} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				pool.MaxIdle = 32
				f.set(network{delay: roundTrip, idleTimeout: 1010 * ms})
				l, random := build(t, pool, "test", plenty), rand.New(rand.NewPCG(1, 1))
				call := func(i int) {
					_, err := l.Allow(ctx, fmt.Sprint(i))
					assert.NoError(t, err)
				}

				for range 12 {
					arriveAtRandom(random, 20, 500, call)
					arriveAtRandom(random, random.IntN(8), 5, call) // these keep a few connections busy
					time.Sleep(time.Duration(random.IntN(1200)) * ms)
				}
				assert.Greater(t, f.dials.Load(), f.open.Load(), "some connections have died")
			})
		})
	}
}
