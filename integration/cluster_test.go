package integration

import (
	"fmt"
	"net"
	"slices"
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
	var all nodes
	for i := range masters + replicas {
		node := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-node-timeout", nodeTimeout,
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
	all := startCluster(t, 3, 0, "15000")
	var url string
	for _, node := range all {
		url = addDocumentedUser(t, node, 2)
	}
	hung, dead := redistest.Start(t), redistest.Start(t)
	hung.Signal(syscall.SIGSTOP)
	dead.Kill()
	pool := openCluster(t, "redis://limiter:PASSWORD@"+hung.Addr, dead.URL(), url)
	exercise(t, pool)
	for _, node := range all {
		assert.Positive(t, node.Do("DBSIZE"))
		assert.Empty(t, node.Do("ACL", "LOG"), "nothing was denied")
	}
	require.NoError(t, pool.Close())
	all.deserted(t)

	stranger := all[(redisc.Slot("api:alice")*3/redisc.HashSlots+1)%3].Pool()
	_, err := build(t, stranger, "api", hourly).Allow(ctx, "alice")
	assert.ErrorContains(t, err, "needs package cluster")
	require.NoError(t, stranger.Close())

	pool = openCluster(t, all[0].URL())
	for _, key := range users(10) {
		conn, err := pool.GetContext(ctx)
		require.NoError(t, err)
		require.NoError(t, conn.Send("INCR", key))
		n, err := redis.Int(conn.Receive())
		require.NoError(t, err, "an importer's own command is routed")
		assert.Equal(t, 1, n)
		require.NoError(t, conn.Close())
	}
	for _, node := range all {
		node.Do("FLUSHALL")
		node.Do("SCRIPT", "FLUSH")
	}
	exercise(t, struct{ limiter.Pool }{pool}) // a wrapper that hides the layout
	require.NoError(t, pool.Close())
	all.deserted(t)
}

func TestAPlainPoolSwitchesAfterACrossSlotError(t *testing.T) {
	node := startCluster(t, 1, 0, "15000")[0] // like a proxy, it takes any key but no two slots at once
	exercise(t, limiter.Sharded(node.Pool()))
	assert.False(t, says(node, "CROSSSLOT", "INFO", "errorstats"))
	node.Do("FLUSHALL")
	exercise(t, node.Pool())
	assert.True(t, says(node, "CROSSSLOT", "INFO", "errorstats"))
}

func TestCountsStayExactWhileSlotsMigrate(t *testing.T) {
	all := startCluster(t, 3, 3, "15000")
	subjects := users(12)
	ld := startLoad(t, build(t, openCluster(t, all[0].URL()), "api", roomy, limiter.WithTimeout(patience)), subjects, patience)
	for _, subject := range subjects {
		slot := redisc.Slot("api:" + subject)
		owner := slot * 3 / redisc.HashSlots
		from, to := all[owner], all[(owner+1)%3]
		to.Do("SCRIPT", "FLUSH") // so that NOSCRIPT follows ASK
		to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", id(from))
		from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", id(to))
		keys, _ := redis.Strings(from.Do("CLUSTER", "GETKEYSINSLOT", slot, 100), nil)
		host, port, _ := net.SplitHostPort(to.Addr)
		for _, key := range keys {
			time.Sleep(30 * time.Millisecond) // for calls to meet the keys half moved
			from.Do("MIGRATE", host, port, key, 0, 5000)
		}
		ld.progress(t)
		for _, node := range []*redistest.Server{to, from} {
			node.Do("CLUSTER", "SETSLOT", slot, "NODE", id(to))
		}
	}
	ld.progress(t)
	a := ld.audit(t)
	assert.Equal(t, audit{Admitted: a.Admitted}, a)
	for _, reply := range []string{"ASK", "MOVED", "TRYAGAIN"} {
		assert.True(t, slices.ContainsFunc(all, func(node *redistest.Server) bool {
			return says(node, "errorstat_"+reply, "INFO", "errorstats")
		}), "the load met %s", reply)
	}
}

func TestAClusterRecoversFromTheLossOfAMaster(t *testing.T) {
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
			all := startCluster(t, 3, 3, "1000")
			master, replica := all[0], all[3]
			ld := startLoad(t, build(t, openCluster(t, master.URL()), "api", roomy), users(30), fault.deadline)
			settle(t, master)

			master.Signal(fault.signal)
			failover := eventually(t, "the Cluster has failed over", func() bool {
				return says(replica, "role:master", "INFO", "replication") &&
					!slices.ContainsFunc(all[1:4], func(node *redistest.Server) bool { return !says(node, "cluster_state:ok", "CLUSTER", "INFO") })
			})
			back := ld.progress(t)
			a := ld.audit(t)
			assert.Positive(t, a.Failed)
			t.Logf("failover took %v, and service was back %v later; %+v", failover, back, a)
		})
	}
}

// settle waits until replication flows, which it does only after the replica's first ACK.
func settle(t *testing.T, master *redistest.Server) {
	eventually(t, "the replica keeps up", func() bool { return says(master, `state=online,offset=[1-9]\d{3}`, "INFO", "replication") })
}
