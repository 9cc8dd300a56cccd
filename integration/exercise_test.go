package integration

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/integration/internal/harness"
)

var exercises atomic.Int64

// exercise uses every operation and algorithm, and so every Redis command.
// Each run has its own limiter names, so that runs can share a server.
func exercise(t *testing.T, pool limiter.Pool) {
	t.Helper()
	run := fmt.Sprint(exercises.Add(1))
	patient := limiter.WithTimeout(patience)
	phones := build(t, pool, "phones"+run, limiter.Policy{
		limiter.Window(3, time.Hour), limiter.Monthly(50, time.UTC), limiter.Sliding(50, time.Hour), limiter.Bucket(1, time.Hour, 50),
	}, patient)
	global := build(t, pool, "global"+run, limiter.Policy{limiter.Window(1000, time.Hour)}, patient)

	subjects := users(20)
	var admitted atomic.Int64
	atOnce(200, func(i int) {
		res, err := limiter.AllowAll(ctx, global.For("all"), phones.For(subjects[i%20]))
		if assert.NoError(t, err) && res.Allowed {
			admitted.Add(1)
		}
	})
	assert.EqualValues(t, 60, admitted.Load())
	assert.Equal(t, 60, used(t, global, "all"), "refusals cost nothing")

	allow(t, phones, "alice")
	res, err := limiter.AllowAll(ctx, global.For("all"), phones.For("alice"))
	require.NoError(t, err)
	require.NoError(t, res.Refund(ctx))
	assert.Equal(t, 1, used(t, phones, "alice"))
	require.NoError(t, phones.Charge(ctx, "alice", 20_000))
	require.NoError(t, phones.Charge(ctx, "alice", 1))
	assert.False(t, allow(t, phones, "alice").Allowed)
	require.NoError(t, phones.Reset(ctx, "alice"))
	assert.True(t, allow(t, phones, "alice").Allowed)

	exerciseJobs(t, build(t, pool, "jobs"+run, limiter.Policy{
		limiter.Window(100, time.Hour), limiter.Concurrent(2, time.Hour), limiter.Backoff(time.Hour, 0, 0, 0, time.Hour), limiter.Blocklist(),
	}, patient), global)
	exerciseCodes(t, buildCodes(t, pool, "login"+run), global)
}

// exerciseJobs uses slots, a backoff and blocks. It leaves global as it was.
func exerciseJobs(t *testing.T, jobs, global *limiter.Limiter) {
	t.Helper()
	admits := func() bool {
		res, err := limiter.PeekAll(ctx, global.For("all"), jobs.For("alice"))
		require.NoError(t, err)
		return res.Allowed
	}
	first, err := limiter.AllowAll(ctx, global.For("all"), jobs.For("alice").Cost(10))
	require.NoError(t, err)
	release := first.Hold(ctx)
	second := allow(t, jobs, "alice")
	assert.False(t, admits(), "both slots are taken")
	require.NoError(t, first.Settle(ctx, global.For("all").Cost(0), jobs.For("alice").Cost(4)))
	assert.Equal(t, 5, used(t, jobs, "alice"))
	release()
	assert.True(t, admits())
	require.NoError(t, second.Refund(ctx))

	require.NoError(t, jobs.Block(ctx, "alice", time.Hour))
	assert.False(t, admits(), "blocked")
	require.NoError(t, jobs.Unblock(ctx, "alice"))
	for range 3 {
		require.True(t, admits())
		allow(t, jobs, "alice").Hold(ctx)()
	}
	assert.False(t, admits(), "the fourth step of the backoff waits")
}

// exerciseCodes takes one code from issue to use. It expects 60 used of global.
func exerciseCodes(t *testing.T, codes *limiter.Codes, global *limiter.Limiter) {
	t.Helper()
	target := limiter.Target{To: "alice", Session: "cookie"}
	code, err := codes.Issue(ctx, target, global.For("all"))
	require.NoError(t, err)
	_, err = codes.Issue(ctx, target, global.For("all"))
	assert.ErrorAs(t, err, new(*limiter.RefusedError))
	require.NoError(t, code.Refund(ctx))
	assert.Equal(t, 60, used(t, global, "all"))
	assert.ErrorAs(t, codes.Verify(ctx, target, harness.Mistype(code.Digits())), new(*limiter.WrongCodeError))
	require.NoError(t, codes.Check(ctx, target, code.Digits()))
	status, err := codes.Peek(ctx, target, global.For("all"))
	require.NoError(t, err)
	assert.Positive(t, status.ExpiresIn)
	token, err := codes.Remember("alice")
	require.NoError(t, err)
	require.NoError(t, codes.Device(token).Check(ctx, target, code.Digits()))
	require.NoError(t, codes.Verify(ctx, target, code.Digits(), global.For("all")))
	assert.ErrorIs(t, codes.Verify(ctx, target, code.Digits()), limiter.ErrNoCode)
	require.NoError(t, codes.Unlock(ctx, "alice"))
}
