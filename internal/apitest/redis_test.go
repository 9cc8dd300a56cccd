package apitest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// These tests look at what Redis is sent, and what it stores.

func TestPeekAndRefusalsWriteNothing(t *testing.T) {
	server := redistest.Start(t)
	pool := server.Pool()
	l := build(t, pool, "test", Policy{Window(1, hour), Sliding(5, hour), Bucket(5, hour, 5), Concurrent(5, hour), Backoff(hour, 0), Blocklist()})
	c := buildCodes(t, pool, CodesConfig{})
	issue(t, c, login)
	allow(t, l, "spent")
	server.Do("ACL", "SETUSER", "default", "-@write")

	assert.False(t, allow(t, l, "spent").Allowed)
	assert.False(t, peek(t, l, "spent").Allowed)
	res := peek(t, l, "fresh")
	assert.True(t, res.Allowed)
	assert.Equal(t, 1, res.Remaining)
	assert.NoError(t, res.Refund(ctx))
	res, err := PeekAll(ctx, l.For("fresh"), l.For("spent"))
	assert.NoError(t, err)
	assert.False(t, res.Allowed)
	assert.Positive(t, peekCode(t, c, login).ExpiresIn)
	assert.True(t, peekCode(t, c, Target{To: "bob"}, build(t, pool, "ip", plenty).For("home")).Allowed)
	_, err = l.Allow(ctx, "fresh")
	assert.ErrorIs(t, err, ErrUnavailable, "an admission does write")
}

func TestAKeyWithNoExpiryHasLapsed(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		l := build(t, s.Pool(), "test", Policy{Window(1, hour), Cooldown(hour), Daily(1, london), Sliding(1, hour), Bucket(1, hour, 1), Concurrent(1, hour), Backoff(hour, hour)})
		allow(t, l, "alice")
		for _, key := range keys(t, s.Pool()) {
			do(t, s.Pool(), "PERSIST", key)
		}
		assert.True(t, allow(t, l, "alice").Allowed)
		assert.EqualValues(t, 1, do(t, s.Pool(), "ZCARD", "rl:{test:alice}:slots"))
		for _, status := range allow(t, l, "alice").Rules {
			assert.Positive(t, status.RetryAfter, status.Rule)
		}
		for _, key := range keys(t, s.Pool()) {
			assert.Positive(t, do(t, s.Pool(), "PTTL", key), key)
		}
	})
}

func TestCountersAreIntegersThatExpire(t *testing.T) {
	server := redistest.Start(t)
	pool := server.Pool()
	l := build(t, pool, "test", Policy{Window(1e12, hour), Cooldown(hour), Daily(1e12, shanghai), Monthly(1e12, shanghai)})
	// A new counter is what the server makes of an integer that a script SETs.
	// That is "int" on Redis, and on Valkey 9.1 an "embstr" of the same size.
	fresh := "int"
	if strings.Contains(string(server.Do("INFO", "server").([]byte)), "valkey") {
		fresh = string(server.Do("EVAL", "redis.call('SET', 'n', '1') return redis.call('OBJECT', 'ENCODING', 'n')", 0).([]byte))
	}
	for _, encoding := range []string{fresh, "int"} {
		require.NoError(t, l.Charge(ctx, "alice", 1e9))
		require.Len(t, keys(t, pool), 4)
		for _, key := range keys(t, pool) {
			assert.EqualValues(t, encoding, server.Do("OBJECT", "ENCODING", key), key)
			assert.Positive(t, server.Do("PTTL", key), key)
		}
	}
}

func TestChargeCannotGrowAKeyWithoutBound(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		l := build(t, s.Pool(), "test", Policy{Window(5, hour), Sliding(5, hour)})
		for range 3 {
			require.NoError(t, l.Charge(ctx, "alice", 1e12))
		}
		assert.EqualValues(t, "1000000000000", do(t, s.Pool(), "GET", "rl:{test:alice}:w3600000"))
		assert.EqualValues(t, 10_000, do(t, s.Pool(), "LLEN", "rl:{test:alice}:s3600000"))
	})
}

func TestAFullSlidingLimitTakesFewCommands(t *testing.T) {
	server := redistest.Start(t)
	s := server.Freeze(noon)
	l := build(t, s.Pool(), "test", Policy{Sliding(10_000, 100*second)})
	for range 100 {
		s.Advance(second)
		require.NoError(t, l.Charge(ctx, "alice", 100))
	}
	for _, pause := range []time.Duration{0, 37 * second} {
		s.Advance(pause)
		server.Do("CONFIG", "RESETSTAT")
		assert.Equal(t, pause > 0, allow(t, l, "alice").Allowed)
		assert.Less(t, server.CommandCount("lindex"), 30)
	}
}

func TestASubjectCannotEndItsHashTag(t *testing.T) {
	s := startEmbedded(t, noon)
	allow(t, build(t, s.Pool(), "test", Policy{Cooldown(hour)}), "{a}%7D}")
	assert.Equal(t, []string{"rl:{test:{a%7D%257D%7D}:c3600000"}, keys(t, s.Pool()))
}

func TestVerifyWithNoCodeStoresNothingForTheRecipient(t *testing.T) {
	s := startEmbedded(t, noon)
	c, ip := buildCodes(t, s.Pool(), CodesConfig{}), build(t, s.Pool(), "ip", plenty)
	assert.ErrorIs(t, c.Verify(ctx, login, "123456", ip.For("home")), ErrNoCode)
	assert.ErrorIs(t, c.Check(ctx, login, "123456", ip.For("home")), ErrNoCode)
	assert.Equal(t, []string{"rl:{ip:home}:w3600000"}, keys(t, s.Pool()))
}

// commandsOf returns how often the server runs each command during a call, in scripts too.
func commandsOf(server *redistest.Server, call func()) map[string]int {
	server.Do("CONFIG", "RESETSTAT")
	call()
	counts := server.CommandCounts()
	delete(counts, "config")
	delete(counts, "ping") // of a connection that a loaded machine has left idle
	return counts
}

func TestAPlainDecisionSendsNoExtraCommand(t *testing.T) {
	server := redistest.Start(t)
	l := build(t, server.Pool(), "test", Policy{Window(2, hour), Window(9, day)}, WithFallback(2), WithHashedSubjects(oldSecret))
	peek(t, l, "loads the script")
	for _, write := range []string{"set", "incrby", ""} {
		want := map[string]int{"evalsha": 1, "time": 1, "mget": 1, "pttl": 2, write: 2}
		delete(want, "")
		got := commandsOf(server, func() { allow(t, l, "alice").Hold(ctx)() })
		for command, count := range got {
			assert.LessOrEqual(t, count, want[command], command)
		}
		assert.Equal(t, want[write], got[write])
	}
}

const releasedACL = "~rl:* +eval +evalsha +ping +select +time +mget +pttl +set +del +incrby +decrby +pexpire +llen +lindex +rpush +ltrim +lrem"

// poolWithACL returns a pool whose user has only the given permissions.
func poolWithACL(server *redistest.Server, acl string) *redis.Pool {
	server.Do("ACL", redis.Args{"SETUSER", "limiter", "reset", "on", ">password"}.AddFlat(strings.Fields(acl))...)
	return &redis.Pool{Dial: func() (redis.Conn, error) {
		return redis.Dial("tcp", server.Addr, redis.DialUsername("limiter"), redis.DialPassword("password"))
	}}
}

func TestEverythingButSlotsWorksUnderTheFirstReleasesACL(t *testing.T) {
	pool := poolWithACL(redistest.Start(t), releasedACL)
	l := build(t, pool, "test", Policy{Window(9, hour), Daily(9, london), Sliding(9, hour), Bucket(1, hour, 9), Backoff(hour, 0), Blocklist()})
	first, second := admit(t, l.For("alice").Cost(2)), admit(t, l.For("alice"))
	require.NoError(t, first.Refund(ctx))
	require.NoError(t, second.Settle(ctx, l.For("alice").Cost(1e6)))
	require.NoError(t, l.Block(ctx, "alice", hour))
	require.NoError(t, l.Unblock(ctx, "alice"))
	require.NoError(t, l.Reset(ctx, "alice"))

	c := buildCodes(t, pool, CodesConfig{})
	code := issue(t, c, login)
	attemptsLeft(t, c.Verify(ctx, login, wrong(code)))
	require.NoError(t, c.Check(ctx, login, code.Digits()))
	require.NoError(t, c.Verify(ctx, login, code.Digits()))
	require.NoError(t, code.Refund(ctx))
	require.NoError(t, c.Unlock(ctx, "alice"))
}

func TestSlotsUnderTheFirstReleasesACLChargeNothing(t *testing.T) {
	server := redistest.Start(t)
	res, err := build(t, poolWithACL(server, releasedACL), "test", Policy{Window(9, hour), Concurrent(9, hour)}, WithFailOpen()).Allow(ctx, "alice")
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.False(t, res.Allowed)
	assert.Empty(t, keys(t, server.Pool()))
}

func TestSlotsAndBackoffsChangeNothingWhenRedisIsOutOfMemory(t *testing.T) {
	server := redistest.Start(t)
	s := server.Freeze(noon)
	for i, limit := range []Limit{Concurrent(5, minute), Backoff(minute, 0)} {
		l := build(t, s.Pool(), fmt.Sprint("test", i), Policy{limit, Window(5, hour)})
		allow(t, l, "alice")
		s.Advance(30 * second)
		allow(t, l, "alice")
		s.Advance(30 * second) // the first slot has lapsed, and is still stored
		server.Do("CONFIG", "SET", "maxmemory", "1")
		_, err := l.Allow(ctx, "alice")
		assert.ErrorContains(t, err, "OOM")
		server.Do("CONFIG", "SET", "maxmemory", "0")
		assert.Equal(t, 3, left(t, l, "alice")[1])
	}
}

func TestABrokenKeyOfASlotBackoffOrBlockIsAnErrorUntilReset(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		for suffix, limit := range map[string]Limit{"slots": Concurrent(5, hour), "backoff3600000": Backoff(hour, 0), "block": Blocklist()} {
			l, key := build(t, s.Pool(), "test", Policy{Window(5, hour), limit}, WithFailOpen()), "rl:{test:alice}:"+suffix
			mend := l.Reset
			if suffix == "block" {
				mend = l.Unblock
			}
			for _, r := range []record{{key, hour, "text", nil}, {key, hour, "", []string{"1"}}} {
				r.load(t, s.Pool())
				res, err := l.Allow(ctx, "alice")
				assert.ErrorContains(t, err, "WRONGTYPE", suffix)
				assert.False(t, res.Allowed)
				assert.Equal(t, []string{key}, keys(t, s.Pool()))
				require.NoError(t, mend(ctx, "alice"))
				assert.Empty(t, keys(t, s.Pool()))
			}
		}
	})
}

func TestLapsedSlotsAreDeletedAndAFullSetTakesFewCommands(t *testing.T) {
	const key = "rl:{test:alice}:slots"
	server := redistest.Start(t)
	s := server.Freeze(noon)
	l := build(t, s.Pool(), "test", Policy{Concurrent(2000, minute)})
	atOnce(1999, func(int) bool { return allow(t, l, "alice").Allowed })
	s.Advance(30 * second)
	for _, admitted := range []bool{true, false} {
		for command, count := range commandsOf(server, func() { assert.Equal(t, admitted, allow(t, l, "alice").Allowed) }) {
			assert.Less(t, count, 10, command)
		}
	}
	s.Advance(30 * second)
	allow(t, l, "alice")
	assert.EqualValues(t, 2, server.Do("ZCARD", key))
}

func TestAKeyOfSlotsEndsWithItsLastLiveSlot(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		admit(t, build(t, s.Pool(), "test", Policy{Concurrent(2, second)}).For("alice"))
		res := admit(t, build(t, s.Pool(), "test", Policy{Concurrent(2, hour)}).For("alice"))
		s.Advance(minute)
		res.Hold(ctx)()
		assert.Empty(t, keys(t, s.Pool()))
	})
}

func TestAKeyThatExpiresDuringAScriptIsNotLeftWithoutATTL(t *testing.T) {
	onBothLive(t, func(t *testing.T, server *redis.Pool) {
		pool := redistest.ExpiringBeforeWrites(server)
		short, general := build(t, pool, "short", Policy{Window(9, hour)}), build(t, pool, "general", Policy{Window(9, hour), Blocklist()})
		for _, l := range []*Limiter{short, general} {
			admit(t, l.For("charged").Cost(2))
			admit(t, l.For("charged").Cost(3))
			assert.Equal(t, []int{6}, left(t, l, "charged"))

			res := admit(t, l.For("settled").Cost(5))
			require.NoError(t, res.Settle(ctx, l.For("settled").Cost(3)))
			assert.Equal(t, []int{9}, left(t, l, "settled"))
		}
		c := buildCodes(t, pool, CodesConfig{})
		attemptsLeft(t, c.Verify(ctx, login, wrong(issue(t, c, login))))
		everyKeyExpires(t, server)
	})
}
