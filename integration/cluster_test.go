package integration

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/cluster"
	"github.com/limiter/limiter/internal/redistest"
)

type nodes []*redistest.Server

// startCluster returns the masters, who share the slots evenly, and then a
// replica of each of the first few.
func startCluster(t *testing.T, masters, replicas int, nodeTimeout string) nodes {
	return formCluster(t, redistest.StartWith, masters, replicas, nodeTimeout)
}

func formCluster(t *testing.T, start starter, masters, replicas int, nodeTimeout string) nodes {
	var all nodes
	for i := range masters + replicas {
		node := start(t, "", "--cluster-enabled", "yes", "--cluster-node-timeout", nodeTimeout,
			"--repl-diskless-sync-delay", "0", "--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no")
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < masters {
			slots := redis.Args{"ADDSLOTS"}
			for slot := range redisc.HashSlots {
				if slot*masters/redisc.HashSlots == i {
					slots = slots.Add(slot)
				}
			}
			node.Do("CLUSTER", slots...)
		}
		for _, other := range all {
			host, port, _ := net.SplitHostPort(other.Addr)
			node.Do("CLUSTER", "MEET", host, port)
		}
		all = append(all, node)
	}
	for i, replica := range all[masters:] {
		eventually(t, "the replica knows its master", func() bool { return says(replica, "OK", "CLUSTER", "REPLICATE", id(all[i])) })
	}
	for i, node := range all {
		eventually(t, "the Cluster has formed", func() bool {
			return says(node, "cluster_state:ok", "CLUSTER", "INFO") &&
				says(node, fmt.Sprintf(`(?s)(slave.*){%d}`, replicas), "CLUSTER", "NODES") &&
				(i >= replicas || says(node, "state=online", "INFO", "replication"))
		})
	}
	return all
}

func id(node *redistest.Server) []byte { return node.Do("CLUSTER", "MYID").([]byte) }

func openCluster(t *testing.T, urls ...string) *cluster.Pool {
	pool, err := cluster.NewPool(urls)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

// deserted waits until the servers have no client but the one that asks.
func (all nodes) deserted(t *testing.T) {
	for _, node := range all {
		eventually(t, "no connection is left", func() bool { return says(node, `connected_clients:1\s`, "INFO", "clients") })
	}
}

func TestEverythingWorksOnACluster(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 3, 0, "15000")
	for _, node := range all {
		addDocumentedUser(t, node, 2)
	}
	dead := redistest.Start(t)
	dead.Kill()
	withEachClient(t, func(t *testing.T, c client) {
		a := c.cluster(t, documentedUser, dead.Addr, all[0].Addr)
		exercise(t, a.pool)
		for _, node := range all {
			assert.Positive(t, node.Do("DBSIZE"))
			node.Do("FLUSHALL")
			node.Do("SCRIPT", "FLUSH")
			checkNothingDenied(t, c, node)
		}
		require.NoError(t, a.Close())
		all.deserted(t)

		wrong := c.cluster(t, settings{user: "limiter", password: "guess"}, all[0].Addr)
		checkRejected(t, wrong.pool, passwordRejected)
		require.NoError(t, wrong.Close())
		for _, node := range all {
			node.Do("ACL", "LOG", "RESET")
		}

		stranger := c.single(t, settings{}, all[(redisc.Slot("api:alice")*3/redisc.HashSlots+1)%3].Addr)
		_, err := build(t, stranger.pool, "api", hourly).Allow(ctx, "alice")
		assert.ErrorContains(t, err, "needs package cluster")
	})

	t.Run("through GetContext, past a hung seed", func(t *testing.T) {
		hung := redistest.Start(t)
		hung.Signal(syscall.SIGSTOP)
		pool := openCluster(t, hung.URL(), all[0].URL())
		checkOwnCommands(t, pool)
		exercise(t, struct{ limiter.Pool }{pool}) // a wrapper that hides the layout
		require.NoError(t, pool.Close())
		all.deserted(t)
	})
}

// checkOwnCommands checks that an importer's own commands are routed.
func checkOwnCommands(t *testing.T, pool *cluster.Pool) {
	conn, err := pool.GetContext(ctx)
	require.NoError(t, err)
	defer conn.Close()
	for _, key := range users(10) {
		require.NoError(t, conn.Send("INCR", key))
		n, err := redis.Int(conn.Receive())
		require.NoError(t, err)
		assert.Equal(t, 1, n)
	}
}

func TestASingleServerPoolSwitchesAfterACrossSlotError(t *testing.T) {
	t.Parallel()
	node := startCluster(t, 1, 0, "15000")[0] // like a proxy, it takes any key but no two slots at once
	withEachClient(t, func(t *testing.T, c client) {
		node.Do("CONFIG", "RESETSTAT")
		exercise(t, limiter.Sharded(c.single(t, settings{}, node.Addr).pool))
		assert.False(t, says(node, "CROSSSLOT", "INFO", "errorstats"))
		exercise(t, c.single(t, settings{}, node.Addr).pool)
		assert.True(t, says(node, "CROSSSLOT", "INFO", "errorstats"))
	})
}

func TestCountsStayExactWhileSlotsMigrate(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 3, 0, "15000")
	withEachClient(t, func(t *testing.T, c client) {
		for _, node := range all {
			node.Do("CONFIG", "RESETSTAT")
		}
		subjects := users(8)
		ld := startLoad(t, build(t, c.cluster(t, settings{}, all[0].Addr).pool, c.name, roomy, limiter.WithTimeout(patience)), subjects, patience)
		for _, subject := range subjects {
			slot := redisc.Slot(c.name + ":" + subject)
			owner := slot * 3 / redisc.HashSlots
			migrate(slot, all[owner], all[(owner+1)%3], func() { ld.progress(t) })
		}
		ld.progress(t)
		a := ld.audit(t)
		assert.Equal(t, audit{Admitted: a.Admitted}, a)
		for _, reply := range []string{"ASK", "MOVED", "TRYAGAIN"} {
			assert.True(t, slices.ContainsFunc(all, func(node *redistest.Server) bool {
				return says(node, "errorstat_"+reply, "INFO", "errorstats")
			}), "the load met %s", reply)
		}
	})
}

// migrate moves a slot's keys one by one, calls moved, and then hands the slot over.
func migrate(slot int, from, to *redistest.Server, moved func()) {
	to.Do("SCRIPT", "FLUSH") // so that NOSCRIPT follows ASK
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to))
	keys, _ := redis.Strings(from.Do("CLUSTER", "GETKEYSINSLOT", slot, 100_000), nil)
	host, port, _ := net.SplitHostPort(to.Addr)
	for i, key := range keys {
		if i < 5 {
			time.Sleep(30 * time.Millisecond) // for calls to meet the keys half moved
		}
		from.Do("MIGRATE", host, port, key, 0, patience.Milliseconds())
	}
	moved()
	for _, node := range []*redistest.Server{to, from} {
		node.Do("CLUSTER", "SETSLOT", slot, "NODE", id(to))
	}
}

func TestAClusterRecoversFromTheLossOfAMaster(t *testing.T) {
	t.Parallel()
	for _, fault := range []struct {
		name     string
		signal   syscall.Signal
		deadline time.Duration
	}{
		{"killed", syscall.SIGKILL, patience},
		{"hung", syscall.SIGSTOP, patience},
		{"hung, with callers who leave before the timeout", syscall.SIGSTOP, 200 * time.Millisecond},
	} {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			all := startCluster(t, 3, 1, "1000")
			master, replica := all[0], all[3]
			loads := startLoads(t, fault.deadline, func(c client) app { return c.cluster(t, settings{}, master.Addr) })
			settle(t, master)

			master.Signal(fault.signal)
			failover := eventually(t, "the Cluster has failed over", func() bool {
				return says(replica, "role:master", "INFO", "replication") &&
					!slices.ContainsFunc(all[1:], func(node *redistest.Server) bool { return !says(node, "cluster_state:ok", "CLUSTER", "INFO") })
			})
			for _, a := range loads.recovered(t, failover) {
				assert.Positive(t, a.Failed)
			}
		})
	}
}

// settle waits until replication flows, which it does only after the replica's first ACK.
func settle(t *testing.T, master *redistest.Server) {
	eventually(t, "the replica keeps up", func() bool { return says(master, `state=online,offset=[1-9]\d{3}`, "INFO", "replication") })
}

// A marker and a tombstone are missing keys, so an update waits for the end of a migration.
func TestAnUpdateIsWholeWhileItsHashSlotMigrates(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 2, 0, "15000")
	withEachClient(t, func(t *testing.T, c client) {
		policy := limiter.Policy{limiter.Window(5, time.Hour), limiter.Concurrent(5, time.Hour), limiter.Sliding(5, time.Hour), limiter.Bucket(1, time.Hour, 5)}
		pool := c.cluster(t, settings{}, all[0].Addr).pool
		patient := build(t, pool, c.name, policy, limiter.WithTimeout(patience))
		hurried := build(t, pool, c.name, policy, limiter.WithTimeout(100*time.Millisecond))
		subjects := subjectsOn(all, 0, c.name, 2)
		settled, reset := subjects[0], subjects[1]
		res := admitN(t, patient, settled, 3)
		allow(t, patient, reset)

		migrate(redisc.Slot(c.name+":"+settled), all[0], all[1], func() {
			assert.ErrorIs(t, res.Settle(ctx, hurried.For(settled)), limiter.ErrUnavailable)
			assert.Equal(t, 3, used(t, patient, settled))
		})
		flush(t, pool)
		assert.Equal(t, []int{4, 4, 4, 4}, remaining(t, patient, settled))

		var resetting sync.WaitGroup
		migrate(redisc.Slot(c.name+":"+reset), all[0], all[1], func() {
			resetting.Go(func() { assert.NoError(t, patient.Reset(ctx, reset)) })
			assert.Equal(t, 1, used(t, patient, reset))
		})
		resetting.Wait()
		assert.Equal(t, []int{5, 5, 5, 5}, remaining(t, patient, reset))
	})
}

// subjectsOn returns n subjects of a limiter that startCluster has put on one of the masters.
func subjectsOn(masters nodes, master int, name string, n int) []string {
	elsewhere := func(subject string) bool {
		return redisc.Slot(name+":"+subject)*len(masters)/redisc.HashSlots != master
	}
	return slices.DeleteFunc(users(20*n), elsewhere)[:n]
}

func remaining(t *testing.T, l *limiter.Limiter, subject string) (all []int) {
	res, err := l.Peek(ctx, subject)
	require.NoError(t, err)
	for _, status := range res.Rules {
		all = append(all, status.Remaining)
	}
	return all
}

func TestASettlementOnTwoNodesHoldsOnceOnEachThoughOneWasDown(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, c client) {
		all := startCluster(t, 2, 0, "60000")
		pool := c.cluster(t, settings{}, all[0].Addr).pool
		l := build(t, pool, "api", hourly)
		subjects := append(subjectsOn(all, 0, "api", 1), subjectsOn(all, 1, "api", 1)...)
		res, err := limiter.AllowAll(ctx, l.For(subjects[0]).Cost(8), l.For(subjects[1]).Cost(8))
		require.NoError(t, err)

		all[1].Do("SAVE")
		all[1].Kill()
		require.False(t, serving(l, subjects[1])())
		require.ErrorIs(t, res.Settle(ctx, l.For(subjects[0]).Cost(5), l.For(subjects[1]).Cost(5)), limiter.ErrUnavailable)
		all[1].Restart()
		flush(t, pool)
		assert.Equal(t, []int{5, 5}, []int{used(t, l, subjects[0]), used(t, l, subjects[1])})
	})
}

// MIGRATE sends a key's TTL, so the key's end moves by the time that the transfer takes.
func TestAWindowThatHasJustOpenedIsRefundedAfterASlowMigration(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 2, 0, "60000")
	l := build(t, openCluster(t, all[0].URL()), "api", hourly, limiter.WithTimeout(patience))
	subject := subjectsOn(all, 0, "api", 1)[0]
	res := allow(t, l, subject)
	allow(t, l, subject)

	key := "rl:{api:" + subject + "}:w3600000"
	slot, from, to := redisc.Slot(key), all[0], all[1]
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to))
	to.Do("CLIENT", "PAUSE", 200, "WRITE")
	host, port, _ := net.SplitHostPort(to.Addr)
	from.Do("MIGRATE", host, port, key, 0, patience.Milliseconds())
	for _, node := range []*redistest.Server{to, from} {
		node.Do("CLUSTER", "SETSLOT", slot, "NODE", id(to))
	}
	require.NoError(t, res.Refund(ctx))
	assert.Equal(t, 1, used(t, l, subject))
}
