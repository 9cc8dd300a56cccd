package limiter_test

import (
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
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
