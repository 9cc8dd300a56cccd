package redigo

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/driver"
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
		_, err := Borrow(ending{ctx, cancel}, pool)
		assert.Error(t, err)
		assert.NotErrorIs(t, err, driver.ErrRejected)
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

func TestAPanicInADialIsARejection(t *testing.T) {
	closed := make(chan struct{})
	close(closed)
	for want, dial := range map[string]func() (redis.Conn, error){
		"the importer's": func() (redis.Conn, error) { panic("the importer's") },
		"closed channel": func() (redis.Conn, error) { closed <- struct{}{}; panic("not reached") },
	} {
		node := DriverOf(&redis.Pool{Dial: dial}).Node("")
		_, err := node.Conn(t.Context(), driver.Check{})
		for _, err := range []error{err, node.Probe(t.Context())} {
			assert.ErrorContains(t, err, want)
			assert.Equal(t, driver.Rejected, driver.FaultOf(driver.MarkNotRun(err)))
		}
	}
}
