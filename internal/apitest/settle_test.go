package apitest

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func TestASettlementIsOneRoundTrip(t *testing.T) {
	pool := &tap{Pool: startEmbedded(t, noon).Pool()}
	l := build(t, pool, "test", Policy{Window(100, hour), Bucket(1, hour, 100)})
	res := admit(t, l.For("alice").Cost(10), l.For("bob").Cost(10))
	pool.calls.Store(0)
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(5), l.For("bob").Cost(15)))
	assert.EqualValues(t, 1, pool.calls.Load())
}

func TestSettlingAFailedOpenResultDoesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		l := build(t, pool, "test", plenty, WithFailOpen())
		f.set(network{refuses: true})
		res := allow(t, l, "alice")
		require.True(t, res.Degraded)
		f.set(network{})
		time.Sleep(2 * second)
		require.NoError(t, res.Settle(ctx, l.For("alice").Cost(50)))
		assert.Zero(t, used(t, l))
	})
}

// roundTrip returns a value as another process gets it, by JSON and by gob.
func roundTrip[T any](t *testing.T, value T) []T {
	var fromJSON, fromGob T
	text, err := json.Marshal(value)
	require.NoError(t, err)
	var stream bytes.Buffer
	require.NoError(t, errors.Join(json.Unmarshal(text, &fromJSON), gob.NewEncoder(&stream).Encode(value), gob.NewDecoder(&stream).Decode(&fromGob)))
	return []T{fromJSON, fromGob}
}

func TestWhatWasDecodedCannotBeSettledOrRefunded(t *testing.T) {
	pool := memory.NewPool()
	l := build(t, pool, "test", Policy{Window(100, hour)})
	for _, res := range roundTrip(t, admit(t, l.For("alice").Cost(10))) {
		assert.ErrorIs(t, res.Settle(ctx, l.For("alice")), ErrInvalid)
		assert.ErrorIs(t, res.Refund(ctx), ErrInvalid)
	}
	for _, code := range roundTrip(t, issue(t, buildCodes(t, pool, CodesConfig{}), login)) {
		assert.ErrorIs(t, code.Refund(ctx), ErrInvalid)
	}
}

func TestWhatChargedNothingIsSettledAndRefundedWithNoError(t *testing.T) {
	pool := memory.NewPool()
	l := build(t, pool, "test", Policy{Window(1, hour)})
	admit(t, l.For("spent"))
	codes := buildCodes(t, pool, CodesConfig{}, WithFixedCodes(map[string]string{"reviewer": "012345"}, time.Now().Add(hour)))
	for name, res := range map[string]Result{
		"a peek": peek(t, l, "alice"), "a peek at a code": peekCode(t, codes, login).Result, "a mock's": {Allowed: true}, "zero": {},
		"a refusal": allow(t, l, "spent"), "a decoded refusal": roundTrip(t, allow(t, l, "spent"))[0],
	} {
		assert.NoError(t, errors.Join(res.Settle(ctx, l.For("alice")), res.Refund(ctx)), name)
	}
	assert.NoError(t, errors.Join(Code{To: "alice"}.Refund(ctx), issue(t, codes, Target{To: "reviewer"}).Refund(ctx)))
	assert.Equal(t, []int{1}, left(t, l, "alice"))
}

func TestASettlementClearsTheRefusalCache(t *testing.T) {
	pool, _ := memoryAt(noon)
	l := build(t, pool, "test", Policy{Window(10, hour)}, WithRefusalCache(8))
	res := admit(t, l.For("alice").Cost(10))
	require.False(t, allow(t, l, "alice").Allowed)
	require.NoError(t, res.Settle(ctx, l.For("alice").Cost(5)))
	assert.True(t, allow(t, l, "alice").Allowed)
}

func TestEitherOfTwoLimitersOnOneCounterSettlesItOnce(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		wide, narrow := build(t, pool, "test", Policy{Window(100, hour)}), build(t, pool, "test", Policy{Window(50, hour)})
		for i, settling := range [][]*Limiter{{wide}, {narrow}, {wide, narrow}} {
			subject := strconv.Itoa(i)
			admit(t, wide.For(subject).Cost(20))
			res := admit(t, wide.For(subject).Cost(10), narrow.For(subject).Cost(10))
			var actual []Request
			for _, l := range settling {
				actual = append(actual, l.For(subject).Cost(4))
			}
			require.NoError(t, res.Settle(ctx, actual...))
			assert.Equal(t, []int{76}, left(t, wide, subject))
		}
	})
}

func TestASettlementMatchesByPoolPrefixNameAndSubject(t *testing.T) {
	pool, policy := memory.NewPool(), Policy{Window(100, hour)}
	old, reloaded := build(t, pool, "test", policy), build(t, pool, "test", policy)
	res := admit(t, old.For("alice").Cost(50), old.For("bob").Cost(50))
	for name, actual := range map[string][]Request{
		"another pool":   {build(t, memory.NewPool(), "test", policy).For("alice")},
		"another prefix": {build(t, pool, "test", policy, WithPrefix("shop")).For("alice")},
		"a repeat":       {old.For("alice"), reloaded.For("alice")},
	} {
		assert.ErrorIs(t, res.Settle(ctx, actual...), ErrInvalid, name)
	}
	lowerCase := build(t, pool, "test", policy, WithNormalizer(func(s string) (string, error) { return strings.ToLower(s), nil }))
	require.NoError(t, res.Settle(ctx, lowerCase.For("ALICE").Cost(5), reloaded.For("bob").Cost(60)))
	assert.Equal(t, []int{95, 40}, append(left(t, old, "alice"), left(t, old, "bob")...))

	both := admit(t, old.For("carol").Cost(50), reloaded.For("dave").Cost(50))
	assert.ErrorIs(t, both.Settle(ctx, lowerCase.For("carol")), ErrInvalid, "the decision had several limiters of that name")
	assert.ErrorIs(t, both.Settle(ctx, reloaded.For("carol")), ErrInvalid)
	assert.NoError(t, both.Settle(ctx, old.For("carol"), reloaded.For("dave")))
}

func TestAfterAReloadACreditGoesToTheOldCountersAndAnExcessToTheNew(t *testing.T) {
	onMemoryAndRedis(t, func(t *testing.T, pool Pool, _ func(time.Duration)) {
		old := build(t, pool, "test", Policy{Window(100, hour)})
		reloaded := build(t, pool, "test", Policy{Window(100, day)}, WithHashedSubjects(newSecret))
		res := admit(t, old.For("alice").Cost(50), old.For("bob").Cost(50))
		require.NoError(t, res.Settle(ctx, reloaded.For("alice").Cost(5), reloaded.For("bob").Cost(60)))
		assert.Equal(t, []int{95, 50}, append(left(t, old, "alice"), left(t, old, "bob")...))
		assert.Equal(t, []int{100, 90}, append(left(t, reloaded, "alice"), left(t, reloaded, "bob")...))
	})
}

func TestASettlementAfterAReloadClearsBothRefusalCaches(t *testing.T) {
	pool, _ := memoryAt(noon)
	policy := Policy{Window(10, hour)}
	old, reloaded := build(t, pool, "test", policy, WithRefusalCache(8)), build(t, pool, "test", policy, WithRefusalCache(8))
	res := admit(t, old.For("alice").Cost(10))
	require.False(t, allow(t, old, "alice").Allowed || allow(t, reloaded, "alice").Allowed)
	require.NoError(t, res.Settle(ctx, reloaded.For("alice").Cost(5)))
	assert.True(t, allow(t, old, "alice").Allowed && allow(t, reloaded, "alice").Allowed)
}

func TestAfterAReloadAnExcessFollowsAChargeToTheShare(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
		old, reloaded := build(t, pool, "test", plenty, WithFallback(1)), build(t, pool, "test", plenty, WithFallback(1))
		failsClosed := build(t, pool, "test", plenty)
		f.set(network{refuses: true})
		first, second := allow(t, old, "alice"), allow(t, old, "alice")
		endOutage(f)
		require.NoError(t, first.Settle(ctx, reloaded.For("alice").Cost(10)))
		require.NoError(t, second.Settle(ctx, failsClosed.For("alice").Cost(100)))
		assert.Equal(t, 99, used(t, reloaded), "a limiter with no share charges Redis")
		f.set(network{refuses: true})
		assert.Equal(t, 11, used(t, reloaded))
	})
}
