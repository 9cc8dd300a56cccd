package transport

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
)

type idleJob struct{}

func (idleJob) Key() string { return "key" }
func (idleJob) Weight() int { return 1 }

// A mute is a pool, and its connection, to a server that never answers.
type mute struct{ redis.ConnWithTimeout }

func (m mute) GetContext(context.Context) (redis.Conn, error) { return m, nil }
func (mute) Close() error                                     { return nil }
func (mute) Err() error                                       { return nil }

func (mute) DoWithTimeout(timeout time.Duration, command string, _ ...any) (any, error) {
	if command == "PING" {
		return "PONG", nil
	}
	time.Sleep(timeout)
	return nil, os.ErrDeadlineExceeded
}

func muteClient(timeout time.Duration) *Client[idleJob] {
	return New(mute{}, &Script[idleJob]{Encode: func(args []any, _ []idleJob) []any { return args }}, timeout)
}

// A call can join the queue after the lane has read the clock for its batch.
func TestACallThatOutlivesItsBatchIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		now := time.Now()
		answer := muteClient(time.Second).only.do(ctx, now, &attempt[idleJob]{deadline: now.Add(time.Second + time.Millisecond)})
		assert.ErrorIs(t, answer.Err, ErrUnreachable)
		assert.Equal(t, time.Second, time.Since(now))
	})
}
