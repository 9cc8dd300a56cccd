package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(workerEnv); url != "" {
		work(url)
		return
	}
	if addr := os.Getenv(gatewayEnv); addr != "" {
		serveCalls(addr, os.Args[1], os.Args[2])
		return
	}
	goleak.VerifyTestMain(m, goRedisRedial)
}

// After many failed dials, go-redis redials in a loop that ends up to a second after Close.
var goRedisRedial = goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial")

const patience = harness.Patience

var eventually = harness.Eventually

var (
	ctx    = context.Background()
	hourly = limiter.Policy{limiter.Window(10, time.Hour)}
	// roomy has every algorithm and admits all that a test sends, to count it.
	roomy = limiter.Policy{limiter.Window(1e9, time.Hour), limiter.Bucket(1, time.Hour, 100_000), limiter.Sliding(10_000, time.Hour)}
)

func build(t *testing.T, pool limiter.Pool, name string, policy limiter.Policy, opts ...limiter.Option) *limiter.Limiter {
	l, err := limiter.New(pool, name, policy, opts...)
	require.NoError(t, err)
	return l
}

func buildCodes(t *testing.T, pool limiter.Pool, name string) *limiter.Codes {
	codes, err := limiter.NewCodes(pool, name, limiter.CodesConfig{Secrets: [][]byte{make([]byte, 32)}}, limiter.WithTimeout(patience))
	require.NoError(t, err)
	return codes
}

func newPool(t *testing.T, url string, opts ...redis.DialOption) *redis.Pool {
	pool, err := limiter.NewPool(url, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func allow(t *testing.T, l *limiter.Limiter, subject string) limiter.Result {
	t.Helper()
	res, err := l.Allow(ctx, subject)
	require.NoError(t, err)
	return res
}

func admitN(t *testing.T, l *limiter.Limiter, subject string, n int) limiter.Result {
	t.Helper()
	res, err := l.AllowN(ctx, subject, n)
	require.NoError(t, err)
	require.True(t, res.Allowed)
	return res
}

// used returns what the subject has used of the limiter's first rule.
func used(t *testing.T, l *limiter.Limiter, subject string) int {
	t.Helper()
	res, err := l.Peek(ctx, subject)
	require.NoError(t, err)
	require.False(t, res.Degraded)
	return res.Rules[0].Limit - res.Rules[0].Remaining
}

// flush is a Flush that must succeed.
func flush(t *testing.T, pool limiter.Pool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	require.NoError(t, limiter.Flush(ctx, pool))
}

func serving(l *limiter.Limiter, subject string) func() bool {
	return func() bool {
		res, err := l.Peek(ctx, subject)
		return err == nil && !res.Degraded
	}
}

// says reports whether a server's answer to a command matches the pattern.
func says(server *redistest.Server, pattern, command string, args ...any) bool {
	reply, err := server.Try(command, args...)
	return err == nil && regexp.MustCompile(pattern).MatchString(fmt.Sprintf("%s", reply))
}

func atOnce(n int, call func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { call(i) })
	}
	group.Wait()
}

// A load calls Allow for each of its subjects, from two goroutines each.
type load struct {
	limiter  *limiter.Limiter
	subjects []string
	tallies  []tally
	stopped  atomic.Bool
	callers  sync.WaitGroup
}

type tally struct{ admitted, failed atomic.Int64 }

// startLoad starts a load whose every call has the deadline.
func startLoad(t *testing.T, l *limiter.Limiter, subjects []string, deadline time.Duration) *load {
	ld := &load{limiter: l, subjects: subjects, tallies: make([]tally, len(subjects))}
	for caller := range 2 * len(subjects) {
		ld.callers.Go(func() {
			for tally := &ld.tallies[caller/2]; !ld.stopped.Load(); time.Sleep(10 * time.Millisecond) {
				ctx, cancel := context.WithTimeout(ctx, deadline)
				res, err := l.Allow(ctx, subjects[caller/2])
				cancel()
				if res.Allowed {
					tally.admitted.Add(1)
				} else if err != nil {
					// A patient caller must get its answer from the limiter's own timeout.
					left := deadline < patience && errors.Is(err, context.DeadlineExceeded)
					assert.True(t, left || errors.Is(err, limiter.ErrUnavailable), err)
					tally.failed.Add(1)
				}
			}
		})
	}
	t.Cleanup(ld.stop)
	ld.progress(t)
	return ld
}

func (ld *load) stop() {
	ld.stopped.Store(true)
	ld.callers.Wait()
}

// progress waits until every subject has had more admissions than it can have
// had under way, and returns how long that took.
func (ld *load) progress(t *testing.T) time.Duration {
	t.Helper()
	began := time.Now()
	goals := make([]int64, len(ld.tallies))
	for i := range goals {
		goals[i] = ld.tallies[i].admitted.Load() + 3
	}
	for i, goal := range goals {
		eventually(t, "every subject is admitted", func() bool { return ld.tallies[i].admitted.Load() >= goal })
	}
	return time.Since(began).Round(time.Millisecond)
}

// An audit compares what a load was told with what Redis has counted.
type audit struct{ Admitted, Failed, Forgotten int }

// audit stops the load, and checks that no call was charged twice.
func (ld *load) audit(t *testing.T) (a audit) {
	t.Helper()
	ld.stop()
	for i, subject := range ld.subjects {
		admitted, failed, counted := int(ld.tallies[i].admitted.Load()), int(ld.tallies[i].failed.Load()), used(t, ld.limiter, subject)
		assert.LessOrEqual(t, counted, admitted+failed, "charged twice")
		a = audit{a.Admitted + admitted, a.Failed + failed, a.Forgotten + max(admitted-counted, 0)}
	}
	return a
}

// loads has a load for each client, so that one failover tests them all.
type loads []*load

func startLoads(t *testing.T, deadline time.Duration, open func(client) app) (all loads) {
	for _, c := range clients {
		all = append(all, startLoad(t, build(t, open(c).pool, c.name, roomy), users(30), deadline))
	}
	return all
}

// recovered waits until each load is served after a failover, and audits it.
func (all loads) recovered(t *testing.T, failover time.Duration) (audits []audit) {
	back := make([]time.Duration, len(all))
	atOnce(len(all), func(i int) { back[i] = all[i].progress(t) })
	for i, ld := range all {
		audits = append(audits, ld.audit(t))
		t.Logf("%s: failover took %v, and service was back %v later; %+v", clients[i].name, failover, back[i], audits[i])
	}
	return audits
}

func users(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("user-", i)
	}
	return names
}
