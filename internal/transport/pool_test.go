package transport

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An ending context ends just after it was last asked.
type ending struct {
	context.Context
	end context.CancelFunc
}

func (c ending) Err() error {
	defer c.end()
	return c.Context.Err()
}

func TestAClosedPoolAndAnEndingContextAreAnError(t *testing.T) {
	pool := &redis.Pool{MaxActive: 1, Wait: true}
	require.NoError(t, pool.Close())
	for range 64 { // redigo picks at random which of the two it notices
		ctx, cancel := context.WithCancel(t.Context())
		_, err := connect(ending{ctx, cancel}, pool, false)
		assert.Error(t, err)
	}
}

// An overdue context has reached its deadline, and its timer has yet to fire.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Now(), true }

func TestAPoolIsNotAskedOnceTimeIsUp(t *testing.T) {
	pool := &redis.Pool{Dial: func() (redis.Conn, error) { return nil, errors.New("asked") }}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Borrow(cancelled, pool)
	assert.ErrorIs(t, err, context.Canceled)
	_, err = Borrow(overdue{t.Context()}, pool)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAPanicInADialIsNotHidden(t *testing.T) {
	pool := &redis.Pool{Dial: func() (redis.Conn, error) { panic("the importer's") }}
	assert.PanicsWithValue(t, "the importer's", func() { _, _ = connect(t.Context(), pool, false) })
}
