package embedded_test

import (
	"bytes"
	"context"
	"log"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
)

func cooldown(t *testing.T, pool *redis.Pool, d time.Duration) (*limiter.Limiter, func() limiter.Result) {
	l, err := limiter.New(pool, "test", limiter.Policy{limiter.Cooldown(d)})
	require.NoError(t, err)
	return l, func() limiter.Result {
		res, err := l.Allow(t.Context(), "alice")
		require.NoError(t, err)
		return res
	}
}

func TestStartAtStandsStillUntilAdvance(t *testing.T) {
	at := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	s, err := embedded.StartAt(at)
	require.NoError(t, err)
	defer s.Close()
	_, allow := cooldown(t, s.Pool(), time.Millisecond)
	allow()
	s.Advance(-time.Hour)
	s.Advance(600 * time.Microsecond)
	assert.Equal(t, time.Millisecond, allow().RetryAfter)
	s.Advance(400 * time.Microsecond)
	assert.True(t, allow().Allowed)

	conn, err := redis.DialURL(s.URL())
	require.NoError(t, err)
	defer conn.Close()
	clock, err := redis.Int64s(conn.Do("TIME"))
	require.NoError(t, err)
	assert.Equal(t, []int64{at.Unix(), 1000}, clock)
}

func TestStartFollowsTheWallClockAndAdvance(t *testing.T) {
	s, err := embedded.Start()
	require.NoError(t, err)
	defer s.Close()
	l, allow := cooldown(t, s.Pool(), time.Hour)
	allow()
	s.Advance(time.Hour - 30*time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = l.Wait(ctx, "alice")
	assert.NoError(t, err)
	assert.False(t, allow().Allowed)
}

func TestCloseEndsService(t *testing.T) {
	s, err := embedded.Start()
	require.NoError(t, err)
	l, _ := cooldown(t, s.Pool(), time.Hour)
	require.NoError(t, s.Close())
	require.NoError(t, s.Close())
	s.Advance(time.Second)
	_, err = l.Allow(t.Context(), "alice")
	assert.ErrorIs(t, err, limiter.ErrUnavailable)
}

func TestConnectWarnsOnlyWithoutAURL(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	s, err := embedded.Start()
	require.NoError(t, err)
	defer s.Close()
	_, allow := cooldown(t, s.Pool(), time.Hour)
	allow()

	for _, url := range []string{s.URL(), ""} {
		pool, stop, err := embedded.Connect(url)
		require.NoError(t, err)
		_, allow := cooldown(t, pool, time.Hour)
		assert.Equal(t, url == "", allow().Allowed)
		assert.Equal(t, url == "", bytes.Contains(logged.Bytes(), []byte("per process")))
		stop()
	}
	_, _, err = embedded.Connect("localhost:6379")
	assert.ErrorContains(t, err, "redis://")
}
