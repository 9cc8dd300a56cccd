package integration

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
)

// levelsOf returns the subjects of an organisation, one of its teams, and an API key of that team.
func levelsOf(tenant string) []string {
	return []string{tenant, tenant + "/team", tenant + "/team/key"}
}

// A paidAPI checks requests, tokens, the month and slots, on three levels.
type paidAPI struct{ requests, tokens, month, slots *limiter.Limiter }

func newPaidAPI(t *testing.T, pool limiter.Pool) paidAPI {
	one := func(name string, limit limiter.Limit) *limiter.Limiter {
		return build(t, pool, name, limiter.Policy{limit}, storetest.ByTenant(), limiter.WithTimeout(patience))
	}
	return paidAPI{
		one("requests", limiter.Window(100, time.Hour)), one("tokens", limiter.Bucket(1, time.Hour, 10_000)),
		one("month", limiter.Monthly(1e6, time.UTC)), one("slots", limiter.Concurrent(10, time.Hour)),
	}
}

func (api paidAPI) twelve(tenant string, tokens int) (all []limiter.Request) {
	for _, level := range levelsOf(tenant) {
		all = append(all, api.requests.For(level), api.tokens.For(level).Cost(tokens), api.month.For(level).Cost(tokens), api.slots.For(level))
	}
	return all
}

// scriptCalls returns how many the servers have run.
func (all nodes) scriptCalls() (calls int) {
	for _, node := range all {
		counts := node.CommandCounts()
		calls += counts["eval"] + counts["evalsha"]
	}
	return calls
}

// checkOneScriptCallEach admits, settles and refunds a tenant's twelve requests.
func checkOneScriptCallEach(t *testing.T, servers nodes, pool limiter.Pool, tenant string) {
	api := newPaidAPI(t, pool)
	used(t, api.month, tenant) // loads the script
	var settled, refunded limiter.Result
	for i, call := range []func() error{
		func() (err error) { settled, err = limiter.AllowAll(ctx, api.twelve(tenant, 4000)...); return err },
		func() (err error) { refunded, err = limiter.AllowAll(ctx, api.twelve(tenant, 1000)...); return err },
		func() error { return settled.Settle(ctx, api.twelve(tenant, 70)...) },
		func() error { return refunded.Refund(ctx) },
	} {
		before := servers.scriptCalls()
		require.NoError(t, call())
		assert.Equal(t, 1, servers.scriptCalls()-before, i)
		flush(t, pool) // so that the deletion of a marker is not counted with the next call
	}
	for _, level := range levelsOf(tenant) {
		assert.Equal(t, []int{1, 70, 70, 1}, []int{used(t, api.requests, level), used(t, api.tokens, level), used(t, api.month, level), used(t, api.slots, level)})
	}
}

func TestATenantsLimitsAreOneScriptCallOnACluster(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 3, 0, "15000")
	withEachClient(t, func(t *testing.T, c client) {
		pool := c.cluster(t, settings{}, all[0].Addr).pool
		for _, tenant := range append(users(8), "{a}", "}", "%7D") {
			checkOneScriptCallEach(t, all, pool, tenant)
		}
		for _, node := range all {
			assert.Positive(t, node.Do("DBSIZE"), "tenants spread over the nodes")
			node.Do("FLUSHALL")
		}
	})
}

func TestATenantsLimitsAreOneScriptCallBehindTwemproxy(t *testing.T) {
	t.Parallel()
	for _, config := range [][]string{nil, {hashTags}} {
		addr, shards := startTwemproxy(t, config...)
		pool := newPool(t, "redis://"+addr)
		for _, tenant := range users(12) {
			checkOneScriptCallEach(t, shards, pool, tenant)
		}
		for _, shard := range shards {
			assert.Positive(t, shard.Do("DBSIZE"), "tenants spread over the shards")
		}
	}
}

func TestWhileAShardKeyMigratesOnlyCallsWithSeveralKeysWait(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 2, 0, "15000")
	withEachClient(t, func(t *testing.T, c client) {
		l := build(t, c.cluster(t, settings{}, all[0].Addr).pool, "api", hourly, storetest.ByTenant(), limiter.WithTimeout(patience))
		tenant, slot := c.name, redisc.Slot(c.name)
		owner := slot * 2 / redisc.HashSlots
		subject := func(i int) string { return fmt.Sprint(tenant, "/", i) }
		atOnce(10, func(i int) { allow(t, l, subject(i)) })

		var waiting sync.WaitGroup
		migrate(slot, all[owner], all[1-owner], func() {
			all[1-owner].Do("CONFIG", "RESETSTAT")
			waiting.Go(func() {
				res, err := limiter.AllowAll(ctx, l.For(subject(0)), l.For(tenant+"/new"))
				assert.True(t, res.Allowed, err)
			})
			eventually(t, "the call with two keys is waiting", func() bool { return says(all[1-owner], "TRYAGAIN", "INFO", "errorstats") })
			atOnce(20, func(i int) { allow(t, l, subject(i)) }) // half of these keys have moved, and half are new
			assert.Zero(t, used(t, l, tenant+"/new"))
		})
		waiting.Wait()
		for i, want := range map[int]int{0: 3, 1: 2, 9: 2, 10: 1, 19: 1} {
			assert.Equal(t, want, used(t, l, subject(i)), i)
		}
		stranded, _ := redis.Int(all[owner].Do("CLUSTER", "COUNTKEYSINSLOT", slot), nil)
		assert.Zero(t, stranded)
	})
}
