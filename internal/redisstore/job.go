package redisstore

import (
	"sync"
	"time"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// A job is a transaction, and what the script needs beside it.
type job struct {
	*store.Tx
	deadline    int64 // by Redis's clock; from then on the job is stale
	reset       int64 // if it has a Reset, the number for its tombstones
	hasMarker   bool
	markerValue int8 // what it writes there, if it finds no marker
}

// A call is a job, the terms on which it is sent, and its answer. It is on the heap,
// because every caller keeps its stack while it waits for Redis.
type call struct {
	batch.Call[job]
	answer     batch.Answer
	resetEnded int64 // as in store.Order
}

var spareCalls = sync.Pool{New: func() any { return new(call) }}

func (c *call) recycle() {
	*c = call{}
	spareCalls.Put(c)
}

// newCall returns the call for a transaction.
func newCall(tx *store.Tx) *call {
	c := spareCalls.Get().(*call)
	c.Job = job{Tx: tx, deadline: store.Forever}
	c.Owner = tx.Owner
	c.resetEnded = resets.ended.Load()
	c.Start = time.Now()
	c.Timeout, c.Deadline = tx.Timeout.Length, tx.Timeout.Deadline(c.Start)
	c.route()
	for i := range tx.Checks {
		c.Weight += weight(tx.Op, &tx.Checks[i])
	}
	if tx.Code != nil {
		c.Weight += 8
	}
	return c
}

// route tells the batch whose job this is, and where its keys are.
func (c *call) route() {
	main := c.Job.mainKey()
	tag := main.hashTag()
	c.Tag, c.SeveralTags = tag.Hash(), false
	c.SubjectHash = main.SubjectHash(main.subject)
	for i := range c.Job.Checks {
		check := &c.Job.Checks[i]
		if check.Subject == main.subject && check.Key.Scope == main.Scope {
			continue
		}
		c.SeveralTags = c.SeveralTags || store.HashTagOf(check.Key.Scope, check.Subject) != tag
		// A code's recipient alone identifies the caller, whatever else it pays.
		if c.Job.Code == nil {
			c.SubjectHash += check.Key.SubjectHash(check.Subject)
		}
	}
}

// weight estimates a check's cost to Redis, where a fixed window costs 1.
func weight(op store.Op, c *store.Check) int {
	switch c.Kind {
	case store.Sliding:
		if op.Peeks() { // it stores no units
			return 4
		}
		return 4 + int(min(c.Cost, bounds.MaxLogged)/16) + searchWeight(c)
	case store.Slots:
		return 4
	case store.Bucket, store.Backoff:
		return 2
	default:
		return 1
	}
}

// searchWeight is the most that a refund can cost to find its units in a sliding log. It starts from the
// nearer end. So it passes at most half of a full log, and at most the units that were there at the charge.
func searchWeight(c *store.Check) int {
	const unitsPerWeight = 200
	if c.Action != store.Refund {
		return 0
	}
	return int(min(c.Receipt.Used, bounds.MaxLogged/2) / unitsPerWeight)
}
