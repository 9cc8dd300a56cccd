package redisstore

import (
	"time"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/store"
)

// A job is a transaction, and what the script needs beside it.
type job struct {
	*store.Tx
	deadline    int64 // by Redis's clock; from then on the job is stale
	reset       int64 // if it has a Reset, the number for its tombstones
	hasMarker   bool
	severalTags bool // its keys have several hash tags
}

// describe makes call the call for a transaction. It sets the deadline of one that has none.
func describe(call *batch.Call[job], tx *store.Tx) {
	call.Job = job{Tx: tx, deadline: store.Forever}
	call.Owner = tx.Owner
	call.Start = time.Now()
	if tx.Deadline.IsZero() {
		tx.Deadline = call.Start.Add(tx.Timeout)
	}
	call.Timeout, call.Deadline = tx.Timeout, tx.Deadline

	main := call.Job.mainKey()
	call.Tag = main.Tag(main.subject)
	for i := range tx.Checks {
		c := &tx.Checks[i]
		call.Weight += weight(tx.Op, c)
		if main.hasTag(c.Key.Scope, c.Subject) {
			continue
		}
		call.Job.severalTags = true
		// A code's recipient alone identifies the caller, whatever else it pays.
		if tx.Code == nil {
			call.Tag += c.Key.Tag(c.Subject)
		}
	}
	if tx.Code != nil {
		call.Weight += 8
	}
}

// weight estimates a check's cost to Redis, where a fixed window costs 1.
func weight(op store.Op, c *store.Check) int {
	switch c.Kind {
	case store.Sliding:
		if op.Peeks() { // it stores no units
			return 4
		}
		return 4 + int(min(c.Cost, 10_000)/16)
	case store.Slots:
		return 4
	case store.Bucket, store.Backoff:
		return 2
	default:
		return 1
	}
}
