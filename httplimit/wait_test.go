package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

func waiting(l *limiter.Limiter, d time.Duration, next http.Handler) http.Handler {
	return httplimit.Middleware(l, httplimit.ByIP(), httplimit.WithWait(d))(next)
}

// queue sends n requests in a bubble, each when the one before has blocked. It returns
// the status of each, its Retry-After, and how long it took.
func queue(ctx context.Context, n int, handler http.Handler) []string {
	answers, began := make([]string, n), time.Now()
	var requests sync.WaitGroup
	for i := range n {
		requests.Go(func() {
			w := serve(ctx, handler)
			answers[i] = fmt.Sprintf("%d [%s] %v", w.Code, w.Header().Get("Retry-After"), time.Since(began).Round(time.Millisecond))
		})
		synctest.Wait()
	}
	requests.Wait()
	return answers
}

func TestRequestsWaitInOrderOfArrivalForAsLongAsTheyMay(t *testing.T) {
	const second = time.Second
	for name, c := range map[string]struct {
		limit       limiter.Limit
		d, deadline time.Duration
		want        []string
	}{
		"a window":          {limiter.Window(1, second), 2 * second, time.Hour, []string{"204 [] 0s", "204 [] 1s", "204 [] 2s", "429 [1] 2s"}},
		"a bucket":          {limiter.Bucket(20, second, 1), 160 * time.Millisecond, time.Hour, []string{"204 [] 0s", "204 [] 50ms", "204 [] 100ms", "204 [] 150ms", "429 [1] 50ms"}},
		"a long wait":       {limiter.Cooldown(time.Minute), second, time.Hour, []string{"204 [] 0s", "429 [60] 0s", "429 [60] 0s"}},
		"a sooner deadline": {limiter.Cooldown(time.Minute), time.Hour, second, []string{"204 [] 0s", "429 [60] 0s"}},
		"no patience":       {limiter.Bucket(20, second, 1), -1, time.Hour, []string{"204 [] 0s", "429 [1] 0s"}},
		"little patience":   {limiter.Bucket(20, second, 1), 49 * time.Millisecond, time.Hour, []string{"204 [] 0s", "429 [1] 0s"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			handler := waiting(build(t, memory.NewPool(), "api", c.limit), c.d, noContent)
			assert.Equal(t, c.want, queue(ctx, len(c.want), handler), name)
		})
	}
}

func TestARequestWaitsForASlotUntilItsPatienceOrDeadlineEnds(t *testing.T) {
	slow := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(10 * time.Second)
		w.WriteHeader(http.StatusNoContent)
	})
	for _, c := range []struct{ d, deadline time.Duration }{{15 * time.Second, time.Hour}, {time.Hour, 15 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			answers := queue(ctx, 4, waiting(build(t, memory.NewPool(), "api", limiter.Concurrent(1, time.Minute)), c.d, slow))
			assert.Regexp(t, `^\[204 \[] 10s 204 \[] 20\S*s( 429 \[5\d] 15s){2}]$`, fmt.Sprint(answers))
		})
	}
}

func TestAClientThatLeavesWhileItWaitsGets499(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		handler := waiting(build(t, memory.NewPool(), "api", limiter.Cooldown(time.Minute)), time.Hour, noContent)
		assert.Equal(t, []string{"204 [] 0s", "499 [] 1s"}, queue(ctx, 2, handler))
	})
}

func TestThePatienceCutsOffNoCallToRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := &redis.Pool{DialContext: func(ctx context.Context) (redis.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		l, err := limiter.New(silent, "api", limiter.Policy{limiter.Cooldown(time.Minute)}, limiter.WithFailOpen())
		require.NoError(t, err)
		assert.Equal(t, []string{"204 [] 2s"}, queue(t.Context(), 1, waiting(l, time.Millisecond, noContent)))
		time.Sleep(time.Minute) // lets the dials end
	})
}

func TestARulesOwnTimeoutIsNoRefusal(t *testing.T) {
	slowRule := limiter.RuleFunc(func(context.Context, string, time.Time) (limiter.Limit, error) {
		return limiter.Limit{}, context.DeadlineExceeded
	})
	assert.Equal(t, 500, serve(t.Context(), waiting(build(t, memory.NewPool(), "api", slowRule), time.Second, noContent)).Code)
}
