package main

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
)

func TestOnlyFiveMissesASecondReachTheSource(t *testing.T) {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	defer server.Close()
	var reached atomic.Int64
	c, err := newCache(server.Pool(), func(_ context.Context, key string) (string, error) {
		reached.Add(1)
		return "about " + key, nil
	})
	require.NoError(t, err)

	for _, step := range []struct {
		advance       time.Duration
		reached, busy int
	}{
		{0, 5, 10},
		{999 * time.Millisecond, 0, 10},
		{time.Millisecond, 5, 5},
		{time.Second, 5, 0},
		{time.Second, 0, 0},
		{freshFor, 5, 10},
	} {
		server.Advance(step.advance)
		busy, err := c.rush(t.Context())
		require.NoError(t, err)
		assert.Equal(t, step.busy, busy)
		assert.EqualValues(t, step.reached, reached.Swap(0))
	}

	server.Advance(time.Second)
	for range 2 {
		value, err := c.get(t.Context(), "tea")
		require.NoError(t, err)
		assert.Equal(t, "about tea", value)
	}
	assert.EqualValues(t, 1, reached.Load())
}
