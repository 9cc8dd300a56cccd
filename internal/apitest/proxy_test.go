package apitest

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
)

// A proxy sends each script to the shard of its whole first key, as twemproxy does with no hash_tag.
type proxy struct {
	shards    []*redis.Pool
	questions atomic.Int64
	dials     atomic.Int64
	closes    atomic.Bool // it hangs up on every command
	dialTakes time.Duration
	// answer is what the question gets. If that is nil, the first shard gets the question.
	answer func() error
	// reply, if set, may give an error in place of a script's reply.
	reply func(args []any) error
}

func hangUp() error { return io.EOF }

// onProxy runs a test in a synctest bubble.
func onProxy(t *testing.T, shards int, answer func() error, test func(t *testing.T, p *proxy, pool *redis.Pool)) {
	p := &proxy{answer: answer}
	for range shards {
		// The server's own pool has a channel, which a bubble must not touch.
		p.shards = append(p.shards, &redis.Pool{DialContext: startEmbedded(t, noon).Pool().DialContext})
	}
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(2 * minute) // lets markers be deleted
		test(t, p, &redis.Pool{MaxIdle: 8, DialContext: func(ctx context.Context) (redis.Conn, error) {
			p.dials.Add(1)
			time.Sleep(p.dialTakes)
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			conn, _ := (&tap{Pool: &proxyConn{proxy: p}}).GetContext(ctx) // for its pipelines
			return conn, nil
		}})
	})
}

type proxyConn struct {
	redis.Conn
	*proxy
	err error
}

func (c *proxyConn) GetContext(context.Context) (redis.Conn, error) { return c, nil }
func (c *proxyConn) Err() error                                     { return c.err }
func (c *proxyConn) Close() error                                   { return nil }

func (c *proxyConn) Do(command string, args ...any) (any, error) {
	time.Sleep(ms)
	shard := 0
	switch {
	case command == "QUIT" || c.err != nil || c.closes.Load():
		c.err = io.EOF
		return nil, c.err
	case command == "PING":
	case isQuestion(args):
		c.questions.Add(1)
		if err := c.answer(); err != nil {
			if _, isReply := err.(redis.Error); !isReply { //nolint:errorlint // the test made it
				c.err = err
			}
			return nil, err
		}
	default:
		if c.reply != nil && c.reply(args) != nil {
			return nil, c.reply(args)
		}
		shard = int(crc32.ChecksumIEEE([]byte(scriptKeys(args)[0]))) % len(c.shards)
	}
	conn := c.shards[shard].Get()
	defer conn.Close()
	return conn.Do(command, args...)
}

func TestAShardingProxyCountsExactlyWithNoSetting(t *testing.T) {
	for name, c := range map[string]struct {
		answer    func() error
		wrap      func(Pool) Pool
		questions int
	}{
		"it hangs up":  {hangUp, func(p Pool) Pool { return p }, 2},
		"it refuses":   {func() error { return redis.Error("invalid request") }, func(p Pool) Pool { return p }, 2},
		"it is marked": {hangUp, Sharded, 0},
	} {
		onProxy(t, 3, c.answer, func(t *testing.T, p *proxy, plain *redis.Pool) {
			pool := c.wrap(plain)
			user, global := build(t, pool, "user", Policy{Window(3, hour), Sliding(9, day)}), build(t, pool, "all", Policy{Window(1000, hour)})
			// These are queued before the answer is known.
			admitted := atOnce(60, func(i int) bool { return askAll(t, user.For(fmt.Sprint(i%10)), global.For("all")).Allowed })
			assert.Equal(t, 30, admitted, name)
			assert.Equal(t, []int{970}, left(t, global, "all"), name)

			codes := buildCodes(t, pool, CodesConfig{})
			for i := range 10 {
				subject := fmt.Sprint(i)
				assert.Equal(t, []int{6}, left(t, build(t, pool, "user", Policy{Sliding(9, day)}), subject), name)
				code := issue(t, codes, Target{To: subject}, global.For("all"))
				require.NoError(t, code.Refund(ctx))
				assert.NoError(t, codes.Verify(ctx, Target{To: subject}, code.Digits()), name)
			}
			require.NoError(t, Flush(ctx, pool))
			assert.EqualValues(t, c.questions, p.questions.Load(), name)
			for _, shard := range p.shards {
				assert.NotEmpty(t, keys(t, shard), name)
				assert.NotRegexp(t, `\}:(shard|once)`, keys(t, shard), name)
			}
		})
	}
}

func TestAPlainServerIsAskedOnce(t *testing.T) {
	onProxy(t, 1, func() error { return nil }, func(t *testing.T, p *proxy, pool *redis.Pool) {
		p.reply = func(args []any) error {
			assert.NotContains(t, scriptKeys(args)[0], "}:shard")
			return nil
		}
		l := build(t, pool, "test", plenty)
		for range 3 {
			assert.Equal(t, 300, atOnce(300, func(int) bool { return allow(t, l, "alice").Allowed }))
			time.Sleep(hour)
		}
		assert.EqualValues(t, 1, p.questions.Load())
	})
}

// scriptsOfADecision returns how many script calls a decision about two subjects takes.
func (p *proxy) scriptsOfADecision(t *testing.T, l *Limiter) int {
	scripts := map[string]bool{}
	p.reply = func(args []any) error {
		scripts[scriptKeys(args)[0]] = true
		return nil
	}
	admit(t, l.For("alice"), l.For("bob"))
	return len(scripts)
}

func TestAServerIsTakenForAProxyOnlyUntilItAnswersAsAServer(t *testing.T) {
	answer := hangUp()
	onProxy(t, 1, func() error { return answer }, func(t *testing.T, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		allow(t, l, "alice")
		answer = nil // it was one dead connection
		allow(t, l, "alice")
		assert.Equal(t, 1, p.scriptsOfADecision(t, l))
	})

	answer = hangUp()
	onProxy(t, 1, func() error { return answer }, func(t *testing.T, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		assert.Equal(t, 2, p.scriptsOfADecision(t, l))
		answer = nil // a server has replaced the proxy
		time.Sleep(59 * second)
		assert.Equal(t, 2, p.scriptsOfADecision(t, l))
		time.Sleep(second)
		allow(t, l, "alice")
		assert.Equal(t, 1, p.scriptsOfADecision(t, l))
		assert.Equal(t, 4, used(t, l))
	})
}

func TestAnOutageOrARejectionSaysNothingOfAProxy(t *testing.T) {
	for reply, isOutage := range map[redis.Error]bool{
		"LOADING Redis is loading the dataset in memory":                true,
		"NOAUTH Authentication required.":                               false,
		"NOPERM User a has no permissions to run the 'evalsha' command": false,
	} {
		for afterwards, scripts := range map[error]int{nil: 1, hangUp(): 2} {
			answer := error(reply)
			onProxy(t, 1, func() error { return answer }, func(t *testing.T, p *proxy, pool *redis.Pool) {
				l := build(t, pool, "test", plenty, WithFailOpen())
				res, err := l.Allow(ctx, "alice")
				assert.Equal(t, isOutage, res.Degraded, reply)
				assert.Equal(t, isOutage, err == nil, reply)
				assert.Empty(t, keys(t, p.shards[0]))
				answer = afterwards
				time.Sleep(second)
				assert.Equal(t, scripts, p.scriptsOfADecision(t, l), reply)
			})
		}
	}
}

func TestAHangUpSaysNothingOfAProxyUnlessAPingWorks(t *testing.T) {
	onProxy(t, 1, func() error { return nil }, func(t *testing.T, p *proxy, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFailOpen())
		p.closes.Store(true)
		assert.True(t, allow(t, l, "alice").Degraded)
		p.closes.Store(false)
		time.Sleep(second)
		assert.Equal(t, 1, p.scriptsOfADecision(t, l))
	})
}

func TestAProxyIsFoundEvenIfADialOutlastsEveryCall(t *testing.T) {
	onProxy(t, 1, hangUp, func(t *testing.T, p *proxy, pool *redis.Pool) {
		p.dialTakes = 300 * ms
		l := build(t, pool, "test", plenty, WithFailOpen(), WithTimeout(100*ms))
		for range 100 {
			_, _ = l.Allow(ctx, "alice")
			time.Sleep(50 * ms)
		}
		assert.False(t, allow(t, l, "alice").Degraded)
	})
}

func TestARepeatedQuestionThatFailsCostsNoCall(t *testing.T) {
	answer := hangUp()
	onProxy(t, 1, func() error { return answer }, func(t *testing.T, _ *proxy, pool *redis.Pool) {
		l := build(t, pool, "test", plenty)
		allow(t, l, "alice")
		answer = redis.Error("NOAUTH Authentication required.")
		allow(t, l, "alice")
	})
}

func TestAShardThatIsNotServingIsAnOutageForItsSubjectsAlone(t *testing.T) {
	for _, reply := range []redis.Error{"READONLY You can't write against a read only replica.", "LOADING Redis is loading", "ERR Invalid argument"} {
		onProxy(t, 1, hangUp, func(t *testing.T, p *proxy, pool *redis.Pool) {
			l := build(t, pool, "test", Policy{Window(1, hour)}, WithFailOpen())
			allow(t, l, "spent")
			p.reply = func(args []any) error {
				if touches(args, "unlucky") {
					return reply
				}
				return nil
			}
			p.dials.Store(0)
			for range 20 {
				assert.True(t, allow(t, l, "unlucky").Degraded, reply)
				assert.False(t, allow(t, l, "spent").Allowed, reply)
			}
			assert.LessOrEqual(t, p.dials.Load(), int64(3), "it keeps its connections")
		})
	}
}

// A missing key would hold every call of a hash slot for as long as that migrates.
func TestAProxyInFrontOfAClusterGetsNoExtraKeyDuringAMigration(t *testing.T) {
	onProxy(t, 1, hangUp, func(t *testing.T, p *proxy, pool *redis.Pool) {
		p.reply = func(args []any) error {
			if slices.ContainsFunc(scriptKeys(args), func(key string) bool { return strings.HasSuffix(key, "}:shard") }) {
				return redis.Error("TRYAGAIN Multiple keys request during rehashing of slot")
			}
			return nil
		}
		assert.True(t, allow(t, build(t, pool, "test", plenty), "alice").Allowed)
	})
}

func TestDoctorFindsAProxyThatPassesForAServer(t *testing.T) {
	onProxy(t, 3, func() error { return nil }, func(t *testing.T, _ *proxy, pool *redis.Pool) {
		assert.ErrorContains(t, doctor.Check(ctx, pool), "wrap it in limiter.Sharded")
		assert.NoError(t, doctor.Check(ctx, Sharded(pool)))
	})
}
