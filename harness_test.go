package limiter_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/internal/redistest"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	day    = 24 * hour
)

var (
	ctx  = context.Background()
	noon = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

	shanghai, newYork, london = zone("Asia/Shanghai"), zone("America/New_York"), zone("Europe/London")
)

func zone(name string) *time.Location {
	loc, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return loc
}

// A store is a server whose clock the test moves.
type store interface {
	Pool() *redis.Pool
	Advance(time.Duration)
}

func startEmbedded(t testing.TB, at time.Time) *embedded.Server {
	s, err := embedded.StartAt(at)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// onBoth runs a test on miniredis and on a real Redis, with the clock at start.
func onBoth(t *testing.T, start time.Time, test func(*testing.T, store)) {
	t.Run("miniredis", func(t *testing.T) { test(t, startEmbedded(t, start)) })
	t.Run("redis", func(t *testing.T) { test(t, redistest.Start(t).Freeze(start)) })
}

// onBothLive is onBoth for races, with the real Redis on its own clock.
func onBothLive(t *testing.T, test func(*testing.T, *redis.Pool)) {
	t.Run("miniredis", func(t *testing.T) { test(t, startEmbedded(t, noon).Pool()) })
	t.Run("redis", func(t *testing.T) { test(t, redistest.Start(t).Pool()) })
}

func build(t require.TestingT, pool limiter.Pool, name string, policy limiter.Policy, opts ...limiter.Option) *limiter.Limiter {
	// A loaded machine may be slow, and only the tests of timeouts care.
	l, err := limiter.New(pool, name, policy, append([]limiter.Option{limiter.WithTimeout(minute)}, opts...)...)
	require.NoError(t, err)
	return l
}

func allow(t require.TestingT, l *limiter.Limiter, subject string) limiter.Result {
	res, err := l.Allow(ctx, subject)
	require.NoError(t, err)
	return res
}

func peek(t require.TestingT, l *limiter.Limiter, subject string) limiter.Result {
	res, err := l.Peek(ctx, subject)
	require.NoError(t, err)
	return res
}

func do(t require.TestingT, pool *redis.Pool, command string, args ...any) any {
	conn := pool.Get()
	defer conn.Close()
	reply, err := conn.Do(command, args...)
	require.NoError(t, err)
	return reply
}

// keys returns what the library has stored under its default prefix.
func keys(t require.TestingT, pool *redis.Pool) []string {
	names, err := redis.Strings(do(t, pool, "KEYS", "rl:*"), nil)
	require.NoError(t, err)
	return names
}

// atOnce runs n calls together, and counts those that return true.
func atOnce(n int, call func(i int) bool) int {
	var count atomic.Int64
	var group sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		group.Go(func() {
			<-start
			if call(i) {
				count.Add(1)
			}
		})
	}
	close(start)
	group.Wait()
	return int(count.Load())
}

// A tap is a pool that counts script calls, and lets a test step in on them.
type tap struct {
	limiter.Pool
	calls atomic.Int64
	// around, if set, is called in place of each script call.
	around func(args []any, run func() (any, error)) (any, error)
}

func (p *tap) GetContext(ctx context.Context) (redis.Conn, error) {
	conn, err := p.Pool.GetContext(ctx)
	return tapConn{conn, p}, err
}

type tapConn struct {
	redis.Conn
	tap *tap
}

func (c tapConn) Do(command string, args ...any) (any, error) {
	run := func() (any, error) { return c.Conn.Do(command, args...) }
	if !strings.HasPrefix(command, "EVAL") {
		return run()
	}
	c.tap.calls.Add(1)
	if c.tap.around != nil {
		return c.tap.around(args, run)
	}
	return run()
}

type poolFunc func(context.Context) (redis.Conn, error)

func (f poolFunc) GetContext(ctx context.Context) (redis.Conn, error) { return f(ctx) }

// noRedis returns a pool that fails the test if it is used.
func noRedis(t *testing.T) limiter.Pool {
	f := poolFunc(func(context.Context) (redis.Conn, error) {
		t.Error("Redis was asked")
		return nil, context.Canceled
	})
	return &f
}

// ruleOf returns a rule that New cannot see into.
func ruleOf(f func(subject string, now time.Time) limiter.Limit) limiter.Rule {
	return limiter.RuleFunc(func(_ context.Context, subject string, now time.Time) (limiter.Limit, error) {
		return f(subject, now), nil
	})
}

func hidden(l limiter.Limit) limiter.Rule {
	return ruleOf(func(string, time.Time) limiter.Limit { return l })
}

// deadPool returns a pool whose server refuses connections.
func deadPool() *redis.Pool {
	return &redis.Pool{Dial: func() (redis.Conn, error) { return nil, syscall.ECONNREFUSED }}
}

// commandCount returns how often a server has run a command, in scripts too.
func commandCount(t *testing.T, server *redistest.Server, command string) int {
	_, stats, _ := strings.Cut(string(server.Do("INFO", "commandstats").([]byte)), "cmdstat_"+command+":calls=")
	calls, _, _ := strings.Cut(stats, ",")
	n, err := strconv.Atoi(calls)
	require.NoError(t, err)
	return n
}
