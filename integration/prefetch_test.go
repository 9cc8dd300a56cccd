package integration

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

func TestPoolsThatPrefetchEndUpChargedExactlyWhatTheyAdmitted(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, c client) {
		t.Run("one server", func(t *testing.T) {
			server := redistest.Start(t)
			raceWithPrefetch(t, func() limiter.Pool { return c.single(t, settings{}, server.Addr).pool })
		})
		t.Run("a Cluster", func(t *testing.T) {
			servers := startCluster(t, 3, 0, "60000")
			raceWithPrefetch(t, func() limiter.Pool { return c.cluster(t, settings{}, servers[0].Addr).pool })
		})
	})
}

// raceWithPrefetch has several pools call until each tenant is over its limit, and audits Redis.
func raceWithPrefetch(t *testing.T, open func() limiter.Pool) {
	const pools, callersOfEach, callsOfEach, tenantLimit = 3, 8, 400, 4000
	globalPolicy := limiter.Policy{limiter.Bucket(20_000, 400*24*time.Hour, 1e6)} // a unit refills in half an hour
	tenantPolicy := limiter.Policy{limiter.Window(tenantLimit, time.Hour)}
	tenants := users(4)
	told := make([]atomic.Int64, len(tenants))

	var globals, quotas []*limiter.Limiter
	for range pools {
		pool := open()
		globals = append(globals, build(t, pool, "global", globalPolicy, limiter.WithPrefetch(), limiter.WithTimeout(patience)))
		quotas = append(quotas, build(t, pool, "tenant", tenantPolicy, limiter.WithPrefetch(), limiter.WithTimeout(patience)))
	}
	atOnce(pools*callersOfEach, func(caller int) {
		global, quota := globals[caller%pools], quotas[caller%pools]
		random := rand.New(rand.NewPCG(1, uint64(caller)))
		for range callsOfEach {
			tenant, cost := random.IntN(len(tenants)), 1+random.IntN(3)
			res, err := limiter.AllowAll(ctx, global.For("all").Cost(cost), quota.For(tenants[tenant]).Cost(cost))
			if !assert.NoError(t, err) || !res.Allowed {
				continue
			}
			switch random.IntN(200) {
			case 0:
				cost = 0
				assert.NoError(t, res.Refund(ctx))
			case 1:
				cost--
				assert.NoError(t, res.Settle(ctx, global.For("all").Cost(cost), quota.For(tenants[tenant]).Cost(cost)))
			}
			told[tenant].Add(int64(cost))
		}
	})

	auditor := open()
	global := build(t, auditor, "global", globalPolicy, limiter.WithTimeout(patience))
	quota := build(t, auditor, "tenant", limiter.Policy{limiter.Window(1e9, time.Hour)}, limiter.WithTimeout(patience))
	total := 0
	for i, tenant := range tenants {
		want := int(told[i].Load())
		require.LessOrEqual(t, want, tenantLimit)
		require.Greater(t, want, tenantLimit*9/10)
		eventually(t, fmt.Sprintf("%s is charged %d", tenant, want), func() bool { return used(t, quota, tenant) == want })
		total += want
	}
	eventually(t, fmt.Sprintf("the global limit is charged %d", total), func() bool { return used(t, global, "all") == total })
}
