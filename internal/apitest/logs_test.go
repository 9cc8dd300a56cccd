package apitest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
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

// longLog fills alice's log with 100 units in each of 100 milliseconds.
func longLog(t *testing.T, l *Limiter, advance func(time.Duration)) (oldestFirst []Result) {
	for range 100 {
		oldestFirst = append(oldestFirst, admit(t, l.For("alice").Cost(100)))
		advance(ms)
	}
	return oldestFirst
}

func TestARefundFindsItsOwnUnitsAnywhereInALongLog(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		l := build(t, s.Pool(), "test", logs(1))
		oldestFirst := longLog(t, l, s.Advance)
		kept := map[int]int{0: 0, 1: 30, 49: 0, 50: 99, 51: 1, 99: 0}
		for i, cost := range kept {
			require.NoError(t, oldestFirst[i].Settle(ctx, l.For("alice").Cost(cost)))
		}
		var want []int64
		for i := range oldestFirst {
			units, settled := kept[i]
			if !settled {
				units = 100
			}
			want = append(want, slices.Repeat([]int64{noon.UnixMilli() + int64(i)}, units)...)
		}
		got, err := redis.Int64s(do(t, s.Pool(), "LRANGE", "rl:{test:alice}:s3600000", 0, -1), nil)
		require.NoError(t, err)
		assert.True(t, slices.Equal(want, got))
	})
}

func TestARefundSearchesALongLogFromTheNearerEnd(t *testing.T) {
	server := redistest.Start(t)
	frozen := server.Freeze(noon)
	oldestFirst := longLog(t, build(t, frozen.Pool(), "test", logs(1)), frozen.Advance)
	monitor, err := redis.DialURL(server.URL(), redis.DialReadTimeout(minute))
	require.NoError(t, err)
	defer monitor.Close()
	_, err = monitor.Do("MONITOR")
	require.NoError(t, err)

	for i, count := range map[int]string{0: `"100"`, 40: `"100"`, 60: `"-100"`, 99: `"-100"`} {
		require.NoError(t, oldestFirst[i].Refund(ctx))
		var command string
		for !strings.Contains(command, `lua] "LREM"`) {
			command, err = redis.String(monitor.Receive())
			require.NoError(t, err)
		}
		assert.Contains(t, command, count, i)
	}
}

func TestRefundsThatMaySearchFarShareABatchWithFewOthers(t *testing.T) {
	mostInABatch := func(unitsBefore int) (most int) {
		countingCalls(t, func(t *testing.T, pool *tap) {
			var mu sync.Mutex
			pool.around = func(args []any, run func() (any, error)) (any, error) {
				time.Sleep(ms)
				mu.Lock()
				defer mu.Unlock()
				if names := fmt.Sprint(scriptKeys(args)); strings.Contains(names, ".reset") { // not the deletion of markers
					most = max(most, strings.Count(names, ":once."))
				}
				return run()
			}
			l := build(t, pool, "test", logs(1))
			require.NoError(t, l.Charge(ctx, "alice", unitsBefore))
			results := make([]Result, 100)
			atOnce(len(results), func(i int) bool { results[i] = admit(t, l.For("alice")); return true })
			atOnce(len(results), func(i int) bool { return assert.NoError(t, results[i].Refund(ctx)) })
			require.NoError(t, Flush(ctx, pool))
		})
		return most
	}
	assert.Greater(t, mostInABatch(1), 20)
	assert.Equal(t, 7, mostInABatch(9000))
}
