package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gomodule/redigo/redis"
	v9 "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/internal/redistest"
)

const passwordRejected = "password|WRONGPASS|NOAUTH"

func TestAPasswordAndADatabase(t *testing.T) {
	withEachPool(t, func(t *testing.T, s scene) {
		exercise(t, s.single(t, settings{password: "p@ss/word", db: 3}, s.server.Addr).pool)
		s.server.Dial = []redis.DialOption{redis.DialPassword("p@ss/word")}
		assert.True(t, says(s.server, `Keyspace\s+db3:`, "INFO", "keyspace"))
		for _, password := range []string{"guess", ""} {
			checkRejected(t, s.single(t, settings{password: password}, s.server.Addr).pool, passwordRejected)
		}
	}, "--requirepass", "p@ss/word")
}

func TestAUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "redis.sock")
	server := redistest.Start(t, "--unixsocket", socket, "--requirepass", "pw")
	server.Dial = []redis.DialOption{redis.DialPassword("pw")}
	exercise(t, newPool(t, "unix://:pw@"+socket+"?db=2&protocol=3"))
	assert.True(t, says(server, `Keyspace\s+db2:`, "INFO", "keyspace"))
}

func TestRotatedCredentialsAreUsedForNewConnections(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var password atomic.Value
	rotate := func(next string) {
		server.Do("ACL", "SETUSER", "app", "on", "resetpass", ">"+next, "~*", "+@all")
		password.Store(next)
		server.Do("CLIENT", "KILL", "USER", "app")
	}
	rotate("first")
	pool := newPool(t, server.URL())
	pool.DialContext = func(ctx context.Context) (redis.Conn, error) {
		return redis.DialContext(ctx, "tcp", server.Addr, redis.DialUsername("app"), redis.DialPassword(password.Load().(string)))
	}
	rdb := v9.NewClient(&v9.Options{Addr: server.Addr, CredentialsProvider: func() (string, string) { return "app", password.Load().(string) }})
	for _, a := range []app{redigoApp(pool), closing(t, app{pool: goredis.NewPool(rdb), Closer: rdb})} {
		l := build(t, a.pool, "sms", hourly)
		for _, next := range []string{"second", "third"} {
			rotate(next)
			eventually(t, "the new password is used", serving(l, "alice"))
			assert.True(t, says(server, "user=app", "CLIENT", "LIST"))
		}
	}
}

// addDocumentedUser runs the ACL lines of the manual: the first, and on a Cluster the second.
func addDocumentedUser(t *testing.T, server *redistest.Server, lines int) {
	manual, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	found := regexp.MustCompile(`(?m)^ACL (SETUSER .*)$`).FindAllStringSubmatch(string(manual), -1)
	for _, line := range found[:lines] {
		server.Do("ACL", redis.Args{}.AddFlat(strings.Fields(line[1]))...)
	}
}

var documentedUser = settings{user: "limiter", password: "PASSWORD"}

// checkNothingDenied passes over what go-redis tries for itself and can do without.
func checkNothingDenied(t *testing.T, c client, server *redistest.Server) {
	for _, entry := range server.Do("ACL", "LOG").([]any) {
		if text := fmt.Sprintf("%s", entry); c.name == "redigo" || !regexp.MustCompile(`object (client|command|cluster(\|shards| ))`).MatchString(text) {
			assert.Fail(t, "the documented user was denied something", text)
		}
	}
	server.Do("ACL", "LOG", "RESET")
}

func TestTheDocumentedUserHasAllItNeeds(t *testing.T) {
	t.Parallel()
	withEachClient(t, func(t *testing.T, c client) {
		server, s := redistest.Start(t), documentedUser
		addDocumentedUser(t, server, 1)
		s.db = 1
		exercise(t, c.single(t, s, server.Addr).pool)
		checkNothingDenied(t, c, server)
	})
}
