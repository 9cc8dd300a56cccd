package apitest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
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
	noon = storetest.Noon

	shanghai, newYork, london = zone("Asia/Shanghai"), zone("America/New_York"), zone("Europe/London")

	login, oldSecret, newSecret = storetest.Login, storetest.OldSecret, storetest.NewSecret
)

// These helpers are shared with the suite that every store passes.
var (
	zone, atOnce, ruleOf, hidden = storetest.Zone, storetest.AtOnce, storetest.RuleOf, storetest.Hidden

	build, allow, peek  = storetest.Build, storetest.Allow, storetest.Peek
	askAll, admit, left = storetest.Ask, storetest.Admit, storetest.Left
	usageOf, byTenant   = storetest.UsageOf, storetest.ByTenant

	buildCodes, issue, peekCode, remember = storetest.BuildCodes, storetest.Issue, storetest.PeekCode, storetest.Remember
	wrong, attemptsLeft, refusal          = storetest.Wrong, storetest.AttemptsLeft, storetest.Refusal
)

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

// A tap is a pool that counts script calls, and lets a test step in on them.
type tap struct {
	limiter.Pool
	calls atomic.Int64
	// around, if set, is called in place of each script call.
	around func(args []any, run func() (any, error)) (any, error)
}

func (p *tap) GetContext(ctx context.Context) (redis.Conn, error) {
	conn, err := p.Pool.GetContext(ctx)
	return &tapConn{Conn: conn, tap: p}, err
}

type tapConn struct {
	redis.Conn
	tap  *tap
	sent [][]any // a pipeline, which is run one command at a time
}

func (c *tapConn) Send(command string, args ...any) error {
	c.sent = append(c.sent, append([]any{command}, args...))
	return nil
}

func (c *tapConn) flush() (replies []any, _ error) {
	sent := c.sent
	c.sent = nil
	for _, command := range sent {
		reply, err := c.Do(command[0].(string), command[1:]...)
		if refused := redis.Error(""); errors.As(err, &refused) {
			reply = refused
		} else if err != nil {
			return nil, err
		}
		replies = append(replies, reply)
	}
	return replies, nil
}

func (c *tapConn) Do(command string, args ...any) (any, error) {
	if command == "" {
		return c.flush()
	}
	run := func() (any, error) { return c.Conn.Do(command, args...) }
	if !strings.HasPrefix(command, "EVAL") || isQuestion(args) {
		return run()
	}
	c.tap.calls.Add(1)
	if c.tap.around != nil {
		return c.tap.around(args, run)
	}
	return run()
}

// isQuestion reports whether a script call is the one, with no keys, that tells a proxy from a server.
func isQuestion(args []any) bool { return args[1] == 0 }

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

// deadPool returns a pool whose server refuses connections.
func deadPool() *redis.Pool {
	return &redis.Pool{Dial: func() (redis.Conn, error) { return nil, syscall.ECONNREFUSED }}
}
