package doctor_test

import (
	"context"
	"errors"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

// patient keeps a slow machine from failing a check.
var patient = limiter.WithTimeout(time.Minute)

func open(t *testing.T, url string, opts ...redis.DialOption) *redis.Pool {
	pool, err := limiter.NewPool(url, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func check(t *testing.T, url string, opts ...limiter.Option) error {
	return doctor.Check(t.Context(), open(t, url), append([]limiter.Option{patient}, opts...)...)
}

// addDocumentedUser runs the first ACL line of the manual, and returns its commands and the user's URL.
func addDocumentedUser(t *testing.T, s *redistest.Server) (commands []string, url string) {
	manual, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	words := strings.Fields(regexp.MustCompile(`(?m)^ACL (SETUSER .*)$`).FindStringSubmatch(string(manual))[1])
	s.Do("ACL", redis.Args{}.AddFlat(words)...)
	for _, word := range words {
		if command, ok := strings.CutPrefix(word, "+"); ok && command != "info" {
			commands = append(commands, command)
		}
	}
	return commands, "redis://limiter:PASSWORD@" + s.Addr + "/1"
}

func assertEveryKeyExpires(t *testing.T, s *redistest.Server) {
	t.Helper()
	for _, db := range regexp.MustCompile(`keys=(\d+),expires=(\d+)`).FindAllStringSubmatch(string(s.Do("INFO", "keyspace").([]byte)), -1) {
		assert.Equal(t, db[1], db[2], "keys, and keys with a TTL")
	}
}

func TestAGoodServerPassesAndKeepsNoKey(t *testing.T) {
	mini := miniredis.RunT(t)
	require.NoError(t, check(t, "redis://"+mini.Addr(), limiter.WithPrefix("shop")))

	require.NotEmpty(t, mini.Keys())
	for _, key := range mini.Keys() {
		assert.True(t, strings.HasPrefix(key, "shop:{doctor:"), key)
	}
	mini.FastForward(time.Minute)
	assert.Empty(t, mini.Keys())
}

func TestOnlyThePrefixAndTheTimeoutAreUsed(t *testing.T) {
	assert.NoError(t, check(t, redistest.Start(t).URL(), limiter.WithFallback(2), limiter.WithRefusalCache(10),
		limiter.WithNormalizer(func(string) (string, error) { return "", errors.New("no phone number") }),
		limiter.WithObserver(func(context.Context, limiter.Event) { t.Error("the observer was called") })))
}

func TestAMemoryPoolPasses(t *testing.T) {
	pool := memory.NewPool(memory.WithMaxKeys(1))
	for _, pool := range []limiter.Pool{pool, limiter.Sharded(pool), struct{ *memory.Pool }{pool}} {
		assert.NoError(t, doctor.Check(t.Context(), pool))
	}
	assert.ErrorContains(t, doctor.Check(t.Context(), struct{ limiter.Pool }{pool}), "must embed")
}

func TestBadArgumentsAreErrors(t *testing.T) {
	pool := open(t, "redis://"+miniredis.RunT(t).Addr())
	assert.ErrorContains(t, doctor.Check(t.Context(), nil), "pool")
	assert.ErrorContains(t, doctor.Check(t.Context(), (*redis.Pool)(nil)), "pool")
	assert.ErrorContains(t, doctor.Check(t.Context(), pool, nil), "option")
	assert.ErrorContains(t, doctor.Check(t.Context(), pool, limiter.WithPrefix("{")), "WithPrefix")
	assert.ErrorContains(t, doctor.Check(t.Context(), memory.NewPool(memory.WithMaxKeys(-1))), "WithMaxKeys")
	var none context.Context
	assert.ErrorContains(t, doctor.Check(none, pool), "context")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, context.Canceled, doctor.Check(ctx, pool))

	require.NoError(t, pool.Close())
	assert.ErrorContains(t, doctor.Check(t.Context(), pool), "the pool is closed")
}

func TestTheAddressThatWasTriedIsNamed(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		mini := miniredis.RunT(t)
		addr := mini.Addr()
		mini.Close()
		err := check(t, "redis://:secret@"+addr, limiter.WithFailOpen())
		assert.ErrorContains(t, err, addr+": cannot connect")
		assert.NotContains(t, err.Error(), "secret")
	})

	t.Run("silent", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody reads
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		err = check(t, "redis://"+listener.Addr().String(), limiter.WithTimeout(time.Millisecond))
		assert.ErrorContains(t, err, listener.Addr().String())
		assert.ErrorContains(t, err, "Check the address")
	})

	t.Run("a URL with no host", func(t *testing.T) {
		refuse := redis.DialContextFunc(func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no route") })
		err := doctor.Check(t.Context(), open(t, "redis://:secret@", refuse), patient)
		assert.ErrorContains(t, err, "localhost:6379")
		assert.NotContains(t, err.Error(), "secret")
	})
}

func TestAWrongLoginIsNamed(t *testing.T) {
	s := redistest.Start(t, "--requirepass", "right")
	require.NoError(t, check(t, "redis://:right@"+s.Addr))
	for _, login := range []string{"", ":guess@", "nobody:guess@"} {
		err := check(t, "redis://"+login+s.Addr)
		assert.ErrorContains(t, err, s.Addr+": Redis did not accept the login", login)
		assert.NotContains(t, err.Error(), "guess")
	}
	assert.ErrorContains(t, check(t, "redis://:right@"+s.Addr+"/99"), "no such database")
}

func TestEachMissingPermissionIsNamed(t *testing.T) {
	s := redistest.Start(t)
	commands, url := addDocumentedUser(t, s)
	require.NoError(t, check(t, url), "this also caches the scripts, so that limiters need no +eval")
	require.Contains(t, commands, "zadd")

	for _, command := range commands {
		s.Do("ACL", "SETUSER", "limiter", "-"+command)
		err := check(t, url)
		require.Error(t, err, command)
		assert.Equal(t, []string{"+" + command}, regexp.MustCompile(`\+\w+`).FindAllString(err.Error(), -1), err)
		assertEveryKeyExpires(t, s)
		s.Do("ACL", "SETUSER", "limiter", "+"+command)
	}
	assert.ErrorContains(t, check(t, url, limiter.WithPrefix("shop")), "~shop:*")

	s.Do("ACL", "SETUSER", "limiter", "-set", "-del")
	assert.ErrorContains(t, check(t, url), "+set +del")
	assertEveryKeyExpires(t, s)
	s.Do("ACL", "SETUSER", "limiter", "-pexpire", "-zrem")
	assert.ErrorContains(t, check(t, url), "+set +pexpire +zrem +del (only Concurrent")
	assertEveryKeyExpires(t, s)
}

func TestEvictionIsReportedIfNothingElseIsWrong(t *testing.T) {
	s := redistest.Start(t, "--maxmemory-policy", "volatile-lru")
	assert.NoError(t, check(t, s.URL()), "with no maxmemory, nothing is evicted")

	s.Do("CONFIG", "SET", "maxmemory", "100mb")
	for _, policy := range []string{"volatile-lru", "allkeys-random"} {
		s.Do("CONFIG", "SET", "maxmemory-policy", policy)
		err := check(t, s.URL())
		assert.ErrorIs(t, err, doctor.ErrEviction)
		assert.ErrorContains(t, err, policy+". Set that to noeviction")
	}

	_, url := addDocumentedUser(t, s)
	s.Do("ACL", "SETUSER", "limiter", "-info")
	assert.NoError(t, check(t, url), "a server that does not tell passes")
	s.Do("ACL", "SETUSER", "limiter", "+info", "-lrem")
	err := check(t, url)
	assert.ErrorContains(t, err, "+lrem")
	assert.NotErrorIs(t, err, doctor.ErrEviction)

	s.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")
	assert.NoError(t, check(t, s.URL()))
	s.Do("CONFIG", "SET", "maxmemory", "1")
	assert.ErrorContains(t, check(t, s.URL()), "out of memory")
}

func TestEvictedKeysAreNotBlamedOnAProxy(t *testing.T) {
	s := redistest.Start(t)
	s.Do("CONFIG", "SET", "maxmemory", "100mb")
	s.Do("CONFIG", "SET", "maxmemory-policy", "volatile-ttl")
	pool := s.Pool()
	dial := pool.Dial
	pool.Dial = func() (redis.Conn, error) {
		conn, err := dial()
		return forgetful{conn, s}, err
	}
	assert.ErrorIs(t, doctor.Check(t.Context(), pool, patient), doctor.ErrEviction)

	s.Do("CONFIG", "SET", "maxmemory", "0")
	assert.ErrorContains(t, doctor.Check(t.Context(), pool, patient), "wrong answer")
}

// A forgetful connection leads to a server that loses its keys after each round trip.
type forgetful struct {
	redis.Conn
	server *redistest.Server
}

func (c forgetful) Do(command string, args ...any) (any, error) {
	defer func() { _, _ = c.server.Try("FLUSHALL") }()
	return c.Conn.Do(command, args...)
}

func TestAReplicaIsNamed(t *testing.T) {
	host, port, _ := net.SplitHostPort(redistest.Start(t).Addr)
	assert.ErrorContains(t, check(t, redistest.Start(t, "--replicaof", host, port).URL()), "is a replica")
}

func TestAServerThatCannotRunTheScriptIsNamed(t *testing.T) {
	for _, command := range []string{"EVAL", "TIME", "ZCOUNT"} {
		s := redistest.StartWith(t, "save \"\"\nrename-command "+command+" \"\"\n")
		assert.ErrorContains(t, check(t, s.URL()), "cannot run the script", command)
	}

	for _, reply := range []string{"+OK\r\n", "*0\r\n", "*1\r\n:1\r\n"} {
		mini := miniredis.RunT(t)
		mini.Server().SetPreHook(func(peer *server.Peer, _ string, _ ...string) bool {
			peer.WriteRaw(reply)
			return true
		})
		assert.ErrorContains(t, check(t, "redis://"+mini.Addr()), "cannot run the script", reply)
	}
}

// A picky connection leads to a server that fails a decision on one kind of counter alone.
type picky struct {
	redis.Conn
	counter *regexp.Regexp
}

func (c picky) Do(command string, args ...any) (any, error) {
	const keyCount, firstKey = 1, 2
	if strings.HasPrefix(command, "EVAL") && args[keyCount] == 1 && c.counter.MatchString(args[firstKey].(string)) {
		return []any{}, nil
	}
	return c.Conn.Do(command, args...)
}

func TestEachKindOfRuleIsTriedAlone(t *testing.T) {
	s := redistest.Start(t)
	assert.NoError(t, doctor.Check(t.Context(), redistest.ReturningTablesByLength(s.Pool()), patient))

	for _, counter := range []string{`w\d`, `c\d`, `p\d`, `s\d`, `b\d`, `slots`, `backoff`, `block`} {
		pool := s.Pool()
		dial := pool.Dial
		pool.Dial = func() (redis.Conn, error) {
			conn, err := dial()
			return picky{conn, regexp.MustCompile("}:" + counter)}, err
		}
		assert.ErrorContains(t, doctor.Check(t.Context(), pool, patient), "cannot run the script", counter)
	}
}
