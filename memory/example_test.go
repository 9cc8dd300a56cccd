package memory_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func Example() {
	now := time.Date(2026, 1, 15, 23, 0, 0, 0, time.UTC)
	pool := memory.NewPool(memory.WithClock(func() time.Time { return now })) // or memory.NewPool()
	exports, err := limiter.New(pool, "exports", limiter.Policy{limiter.Daily(1, time.UTC)})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		res, err := exports.Allow(context.Background(), "acme")
		fmt.Println(now.Format(time.Kitchen), res.Allowed, res.RetryAfter, err)
		now = now.Add(30 * time.Minute)
	}
	// Output:
	// 11:00PM true 0s <nil>
	// 11:30PM false 30m0s <nil>
	// 12:00AM true 0s <nil>
}

// docs/limits.md quotes this test.
func TestTheSecondMessageWaitsAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sms, err := limiter.New(memory.NewPool(), "sms", limiter.Policy{limiter.Cooldown(time.Minute)})
		require.NoError(t, err)
		allowed := func() bool {
			res, err := sms.Allow(t.Context(), "alice")
			require.NoError(t, err)
			return res.Allowed
		}

		require.Equal(t, []bool{true, false}, []bool{allowed(), allowed()})
		time.Sleep(time.Minute) // takes no real time
		require.True(t, allowed())
	})
}
