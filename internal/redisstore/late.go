package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A caller who has left must not pay. So a decision carries its caller's deadline, after
// which Redis does not run it. If it ran in time and its reply is late, that reply is
// still read, so that the charge can be refunded.

const (
	// A late reply is awaited for replyGrace after the timeout. A connection waits
	// with it, so only a slot, which others need, is worth the longer slotGrace.
	replyGrace = 500 * time.Millisecond
	slotGrace  = 2 * time.Second
	// Deadlines are rounded up to this many milliseconds, so that jobs still form runs.
	deadlineStep = 250
)

// A redisClock estimates Redis's time from the last reply.
type redisClock struct {
	known atomic.Bool
	ahead atomic.Int64 // of this host's date, in milliseconds
}

func (c *redisClock) note(redisTime int64, received time.Time) {
	c.ahead.Store(redisTime - received.UnixMilli())
	if !c.known.Load() {
		c.known.Store(true)
	}
}

// deadline converts a deadline to Redis's clock. Before the first reply there is none.
func (c *redisClock) deadline(onHost time.Time) int64 {
	if !c.known.Load() {
		return store.Forever
	}
	onRedis := onHost.UnixMilli() + c.ahead.Load()
	return (onRedis/deadlineStep + 1) * deadlineStep
}

// prepareDecision gives a decision that may write its deadline, and an admission its grace.
func (s *Store) prepareDecision(ctx context.Context, c *call) {
	tx := c.Job.Tx
	if tx.Op.Peeks() {
		return
	}
	deadline := c.Deadline
	if own, ok := ctx.Deadline(); ok && own.Before(deadline) {
		deadline = own
	}
	c.Job.deadline = s.clock.deadline(deadline)
	if tx.Op == store.Allow {
		c.Grace = graceOf(tx)
	}
}

func graceOf(tx *store.Tx) time.Duration {
	for i := range tx.Checks {
		if tx.Checks[i].Kind == store.Slots {
			return slotGrace
		}
	}
	return replyGrace
}

// missedDeadline reports whether the job's deadline is the only reason why its outcome is stale.
func (j job) missedDeadline(out *store.Outcome) bool {
	return out.Stale && out.Now >= j.deadline && out.Now >= j.From && out.Now < j.To
}

// lateReply returns an Outcome's Late, which is nil if no answer can come.
func (c *call) lateReply() *store.LateReply {
	if c.Late == nil {
		return nil
	}
	late := new(call) // c is about to be recycled
	*late = *c
	return &store.LateReply{Due: c.Late.Due, Readings: func() []store.Reading {
		var came bool
		var out store.Outcome
		late.answer, came = late.Late.Wait()
		if !came || late.decode(&out) != nil {
			return nil
		}
		return out.Readings
	}}
}
