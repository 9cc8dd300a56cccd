package apitest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// logs returns a policy of so many Sliding rules of the largest size.
func logs(count int) (policy Policy) {
	for i := range count {
		policy = append(policy, Sliding(10_000, time.Duration(i+1)*hour))
	}
	return policy
}

func TestACallAddsAtMost100000UnitsToLogs(t *testing.T) {
	for name, pool := range map[string]Pool{"one server": noRedis(t), "shards": Sharded(noRedis(t))} {
		l := build(t, pool, "test", logs(5), WithFailOpen())
		over := []Request{l.For("a").Cost(10_000), l.For("b").Cost(10_000), l.For("c")}
		_, err := AllowAll(ctx, over...)
		assert.ErrorIs(t, err, ErrInvalid, name)
		assert.ErrorContains(t, err, "Sliding", name)
		_, err = PeekAll(ctx, over...)
		assert.ErrorIs(t, err, ErrInvalid, name)
		_, err = AllowAll(ctx, append(over, l.For("d").Cost(10_001))...)
		assert.ErrorIs(t, err, ErrNever, name)
		assert.ErrorIs(t, build(t, pool, "test", logs(11)).Charge(ctx, "a", 10_000), ErrInvalid, name)
	}

	l := build(t, memory.NewPool(), "test", append(logs(10), hidden(Sliding(10_000, hour)), Window(10_000, hour)))
	require.NoError(t, admit(t, l.For("a").Cost(10_000)).Refund(ctx), "two rules on one log count once")
	require.NoError(t, l.Charge(ctx, "a", 1e12), "a log takes 10,000 at most")
}

func TestASettlementOverTheBoundOfLogsDoesNotCountAsTheFirst(t *testing.T) {
	pool := memory.NewPool()
	l := build(t, pool, "test", logs(16))
	res := admit(t, l.For("a"))
	assert.ErrorIs(t, res.Settle(ctx, l.For("a").Cost(10_000)), ErrInvalid)
	require.NoError(t, Flush(ctx, pool))
	assert.Equal(t, 9999, left(t, l, "a")[0])
	require.NoError(t, res.Settle(ctx, l.For("a").Cost(6000)))
	assert.Equal(t, 4000, left(t, l, "a")[0])
}

func TestACostAboveALimitOfARulesOwnComesBeforeTheBoundOfLogs(t *testing.T) {
	l := build(t, memory.NewPool(), "test", append(logs(11), hidden(Between(5, noon, noon.AddDate(100, 0, 0)))))
	_, err := l.AllowN(ctx, "a", 10_000)
	assert.ErrorIs(t, err, ErrNever)
}

func TestACreditDoesNotCountTowardsTheBoundOfLogs(t *testing.T) {
	pool := memory.NewPool()
	mixed := logs(2)
	for i := range 14 {
		mixed = append(mixed, Window(10_000, time.Duration(i+1)*hour))
	}
	lower, higher := build(t, pool, "lower", logs(10)), build(t, pool, "higher", mixed)
	res := admit(t, lower.For("a").Cost(9000), higher.For("a"))
	assert.NoError(t, res.Settle(ctx, lower.For("a").Cost(0), higher.For("a").Cost(9000)))
}
