package main

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
)

func TestReplaysInflateNothing(t *testing.T) {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	defer server.Close()
	c, err := newCounter(server.Pool())
	require.NoError(t, err)
	expect := func(video, want string) {
		t.Helper()
		report, err := c.report(video)
		require.NoError(t, err)
		assert.Equal(t, want, report)
	}
	expect("intro", "0 plays, 0% completed")

	var bots sync.WaitGroup
	for range 50 {
		bots.Go(func() {
			assert.NoError(t, c.play(t.Context(), "bot", "intro"))
			assert.NoError(t, c.finish("bot", "intro"))
		})
	}
	bots.Wait()
	require.NoError(t, c.play(t.Context(), "ada", "intro"))
	require.NoError(t, c.finish("never-played", "intro"))
	expect("intro", "2 plays, 50% completed")

	require.NoError(t, c.play(t.Context(), "ada", "outro"))
	expect("outro", "1 plays, 0% completed")

	server.Advance(replayAfter)
	require.NoError(t, c.play(t.Context(), "bot", "intro"))
	expect("intro", "3 plays, 33% completed")
}
