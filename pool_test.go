package limiter_test

import (
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/cluster"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
	"github.com/limiter/limiter/sentinel"
)

func TestNewRejectsANilPool(t *testing.T) {
	for _, pool := range []Pool{nil, (*redis.Pool)(nil), Sharded(nil)} {
		_, err := New(pool, "test", Policy{Cooldown(time.Second)})
		assert.ErrorContains(t, err, "the pool is nil")
	}
}

func TestNewPoolNeverQuotesThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"redis://:hunter2%zz@localhost":       "percent-encoded",
		"redis://:hunter2#1@localhost":        "percent-encoded",
		"http://:hunter2@localhost":           "redis://",
		"hunter2:6379":                        "redis://",
		"redis://localhost/hunter2":           "database number",
		"redis://:hunter2@localhost:99999":    "65535",
		"redis://:hunter2@a:1,b:2":            "one host",
		"redis://localhost/?password=hunter2": "no query",
	} {
		_, err := NewPool(url)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAWrapperAroundANilPoolIsAnErrorFromNew(t *testing.T) {
	type wrapper struct{ *memory.Pool }
	for _, pool := range []Pool{wrapper{}, &wrapper{}, struct{ *wrapper }{}, struct{ *cluster.Pool }{}} {
		for _, pool := range []Pool{pool, Sharded(pool)} {
			_, err := New(pool, "test", everyMinute)
			assert.ErrorContains(t, err, "nil pool")
			_, err = NewCodes(pool, "test", CodesConfig{Secrets: [][]byte{randomSecret()}})
			assert.ErrorContains(t, err, "nil pool")
			assert.ErrorContains(t, doctor.Check(t.Context(), pool), "nil pool")
		}
	}
}

func TestAWrapperAroundANilRedigoPoolIsAnErrorFromTheCallAndNoOutage(t *testing.T) {
	for _, pool := range []Pool{struct{ *redis.Pool }{}, struct{ *sentinel.Pool }{}, new(sentinel.Pool), struct{ Pool }{}} {
		for _, pool := range []Pool{pool, Sharded(pool)} {
			l := storetest.Build(t, pool, "test", everyMinute, WithFailOpen())
			for range 5 {
				res, err := l.Allow(t.Context(), "alice")
				assert.ErrorIs(t, err, ErrUnavailable)
				assert.ErrorContains(t, err, "nil pointer")
				assert.Zero(t, res)
			}
			assert.ErrorContains(t, doctor.Check(t.Context(), pool), "nil pointer")
		}
	}
}

func TestAWrapperMayGetItsRedigoPoolAfterNew(t *testing.T) {
	wrapper := new(struct{ *redis.Pool })
	l := storetest.Build(t, wrapper, "test", everyMinute)
	_, wrapper.Pool = startRedis(t)
	assert.True(t, storetest.Allow(t, l, "alice").Allowed)
}
