package transport

import (
	"context"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAClosedPoolAndAnEndedContextAreAnError(t *testing.T) {
	pool := &redis.Pool{MaxActive: 1, Wait: true}
	require.NoError(t, pool.Close())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 64 { // redigo picks at random which of the two it notices
		_, err := connect(ctx, pool, false)
		assert.Error(t, err)
	}
}

func TestAPanicInADialIsNotHidden(t *testing.T) {
	pool := &redis.Pool{Dial: func() (redis.Conn, error) { panic("the importer's") }}
	assert.PanicsWithValue(t, "the importer's", func() { _, _ = connect(t.Context(), pool, false) })
}
