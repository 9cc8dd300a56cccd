package integration

import (
	"net"
	"strings"
	"testing"
	"time"

	v9 "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/internal/redistest"
)

func diagnose(pool limiter.Pool) error { return doctor.Check(ctx, pool, limiter.WithTimeout(patience)) }

func TestDoctorNamesWhatIsWrongOnEachClient(t *testing.T) {
	withEachClient(t, func(t *testing.T, c client) {
		server := redistest.Start(t)
		addDocumentedUser(t, server, 1)
		assert.NoError(t, diagnose(c.single(t, documentedUser, server.Addr).pool))
		for _, command := range []string{"eval", "evalsha", "lrem"} {
			server.Do("ACL", "SETUSER", "limiter", "-"+command)
			assert.Regexp(t, `SETUSER <user> \+`+command+`\b`, diagnose(c.single(t, documentedUser, server.Addr).pool))
			server.Do("ACL", "SETUSER", "limiter", "+"+command)
		}

		server.Do("CONFIG", "SET", "requirepass", "right")
		for _, password := range []string{"guess", ""} {
			assert.ErrorContains(t, diagnose(c.single(t, settings{password: password}, server.Addr).pool), "did not accept the login")
		}

		server.Kill()
		assert.ErrorContains(t, diagnose(c.single(t, settings{}, server.Addr).pool), server.Addr+": cannot connect")
	})
}

func TestDoctorNamesEachTLSMistake(t *testing.T) {
	t.Parallel()
	start, secure := mutualTLS(t)
	server, plain := start(t, ""), redistest.Start(t)
	anonymous, distrustful := secure.Clone(), secure.Clone()
	anonymous.Certificates, distrustful.ServerName = nil, "another.example"

	withEachClient(t, func(t *testing.T, c client) {
		assert.NoError(t, diagnose(c.single(t, settings{tls: secure}, server.Addr).pool))
		assert.ErrorContains(t, diagnose(c.single(t, settings{tls: anonymous}, server.Addr).pool), "client certificate")
		assert.ErrorContains(t, diagnose(c.single(t, settings{tls: distrustful}, server.Addr).pool), "certificate is not trusted")
		assert.ErrorContains(t, diagnose(c.single(t, settings{}, server.Addr).pool), "rediss://")
		// A server without TLS may wait for the rest of what it takes for a command.
		assert.ErrorContains(t, doctor.Check(ctx, c.single(t, settings{tls: secure}, plain.Addr).pool, limiter.WithTimeout(time.Second)), "redis://")
	})
}

func TestDoctorReachesEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	all := startCluster(t, 3, 0, "15000")
	for _, node := range all {
		addDocumentedUser(t, node, 2)
	}
	withEachClient(t, func(t *testing.T, c client) {
		check := func() error { return diagnose(c.cluster(t, documentedUser, all[0].Addr).pool) }
		assert.NoError(t, check())
		for i, command := range []string{"rpush", "asking", "eval"} {
			all[i].Do("ACL", "SETUSER", "limiter", "-"+command)
			assert.Regexp(t, all[i].Addr+`: .* \+`+command+`\b`, check())
			all[i].Do("ACL", "SETUSER", "limiter", "+"+command)
		}
		assert.ErrorContains(t, diagnose(c.single(t, documentedUser, all[0].Addr).pool), "cluster.NewPool")
	})

	all[2].Do("CONFIG", "SET", "maxmemory", "100mb")
	all[2].Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	err := diagnose(openCluster(t, all[0].URL()))
	assert.ErrorIs(t, err, doctor.ErrEviction)
	assert.ErrorContains(t, err, all[2].Addr)
}

func TestDoctorAsksARingForNoClusterPermission(t *testing.T) {
	shards := map[string]*redistest.Server{"a": redistest.Start(t), "b": redistest.Start(t)}
	options := &v9.RingOptions{Addrs: map[string]string{}, Username: documentedUser.user, Password: documentedUser.password}
	for name, shard := range shards {
		addDocumentedUser(t, shard, 1)
		options.Addrs[name] = shard.Addr
	}
	ring := v9.NewRing(options)
	pool := closing(t, app{pool: goredis.NewPool(ring), Closer: ring}).pool
	assert.NoError(t, diagnose(pool))
	shards["b"].Do("ACL", "SETUSER", "limiter", "-ltrim")
	assert.ErrorContains(t, diagnose(pool), "+ltrim")
}

func TestDoctorPassesTwemproxyAndReachesEachShard(t *testing.T) {
	addr, shards := startTwemproxy(t)
	pool := newPool(t, "redis://"+addr)
	assert.NoError(t, diagnose(pool))
	assert.NoError(t, diagnose(limiter.Sharded(pool)))

	for _, shard := range shards {
		shard.Do("CONFIG", "SET", "maxmemory", "1")
		assert.ErrorContains(t, diagnose(pool), "out of memory")
		shard.Do("CONFIG", "SET", "maxmemory", "0")
	}
	shards[2].Kill()
	assert.ErrorContains(t, diagnose(pool), "cannot reach one of its shards")
}

// advice returns what the error of a check says before its cause.
func advice(t *testing.T, pool limiter.Pool) string {
	err := doctor.Check(ctx, pool)
	require.Error(t, err)
	t.Log(err)
	text, _, _ := strings.Cut(err.Error(), "The cause: ")
	return text
}

func TestDoctorNamesAPoolOfTheWrongKind(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	open := redistest.StartWith(t, monitor(server), "--sentinel")
	locked := redistest.StartWith(t, "requirepass watch\n"+monitor(server), "--sentinel")
	withEachClient(t, func(t *testing.T, c client) {
		assert.Contains(t, advice(t, c.sentinel(t, settings{}, "mian", open.Addr).pool), "master's name")
		assert.Contains(t, advice(t, c.single(t, settings{}, open.Addr).pool), "is a Sentinel")
		assert.Contains(t, advice(t, c.single(t, settings{db: 1}, open.Addr).pool), "is a Sentinel")
		assert.Contains(t, advice(t, c.cluster(t, settings{}, open.Addr).pool), "is a Sentinel")
		assert.Contains(t, advice(t, c.sentinel(t, settings{}, "main", server.Addr).pool), "is not a Sentinel")
		assert.Contains(t, advice(t, c.cluster(t, settings{}, server.Addr).pool), "is not part of a Cluster")
		for _, password := range []string{"", "guess"} {
			assert.Contains(t, advice(t, c.sentinel(t, settings{sentinelPassword: password}, "main", locked.Addr).pool), "Sentinel's password")
		}
		assert.NotContains(t, advice(t, c.sentinel(t, settings{password: "guess", user: "nobody"}, "main", open.Addr).pool), "Sentinel")
	})
}

func TestDoctorSaysThatAnUnreachableAddressWasAnnounced(t *testing.T) {
	t.Parallel()
	dead := redistest.Start(t)
	dead.Kill()
	watcher := redistest.StartWith(t, monitor(dead), "--sentinel")
	host, port, _ := net.SplitHostPort(dead.Addr)
	announcing := func(t redistest.T, config string, args ...string) *redistest.Server {
		return redistest.StartWith(t, config, append(args, "--cluster-announce-ip", host, "--cluster-announce-port", port)...)
	}
	node := formCluster(t, announcing, 1, 0, "15000")[0]
	withEachClient(t, func(t *testing.T, c client) {
		assert.Contains(t, advice(t, c.sentinel(t, settings{}, "main", watcher.Addr).pool), "announced")
		assert.Contains(t, advice(t, c.cluster(t, settings{}, node.Addr).pool), "announced")
		assert.NotContains(t, advice(t, c.sentinel(t, settings{}, "main", dead.Addr).pool), "announced")
		assert.NotContains(t, advice(t, c.cluster(t, settings{}, dead.Addr).pool), "announced")
	})
}

func TestDoctorNamesARefusedTIME(t *testing.T) {
	t.Parallel()
	server := redistest.StartWith(t, "save \"\"\nrename-command TIME \"\"\n")
	withEachClient(t, func(t *testing.T, c client) {
		assert.Contains(t, advice(t, c.single(t, settings{}, server.Addr).pool), "TIME")
	})
}
