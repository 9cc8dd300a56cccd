// Package redisstore is the store on Redis. It owns the keys, the Lua that reads
// and writes them, and that script's arguments and replies. docs/operations.md
// describes the storage format, which every later release must read.
package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/store"
)

// A Store sends transactions to Redis, and merges concurrent ones into batches.
type Store struct{ client *batch.Client[job] }

// New returns a store on the driver. It does no I/O.
func New(d driver.Driver) *Store { return &Store{batch.New(d, script)} }

// Sharded implements [store.Store].
func (s *Store) Sharded() bool { return s.client.Sharded() }

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	var call batch.Call[job]
	severalTags := s.describe(tx, &call)
	if call.Update && hasReset(tx) {
		call.Job.reset = resets.begin()
		defer resets.end(call.Job.reset)
	}
	sent := departing(call.Start)
	for resent := false; ; resent = true {
		if severalTags && s.Sharded() {
			return store.ErrCrossShard
		}
		answer := s.client.Do(ctx, &call)
		switch {
		case answer.Err == nil:
			return decode(tx, answer, sent, out)
		case resent || !errors.Is(answer.Err, batch.ErrCrossSlot):
			return storeError(&answer)
		}
	}
}

// storeError returns the error of an answer, as package store describes it.
func storeError(answer *batch.Answer) error {
	err := answer.Err
	if errors.Is(err, batch.ErrOutage) {
		err = store.OutageError{Cause: err}
	}
	if answer.NotRun || errors.Is(err, store.ErrBroken) { // a job reads all its keys before it writes
		err = store.NotAppliedError{Cause: err}
	}
	return err
}

// describe fills in what the queue needs to know of a transaction, and reports
// whether that has keys under several hash tags.
func (s *Store) describe(tx *store.Tx, call *batch.Call[job]) (severalTags bool) {
	call.Job.Tx, call.Owner = tx, tx.Owner
	call.Update = tx.Op == store.Update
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
		if c.Subject != main.subject || c.Key.Scope != main.Scope {
			severalTags = true
			// A code's recipient alone identifies the caller, whatever else it pays.
			if tx.Code == nil {
				call.Tag += c.Key.Tag(c.Subject)
			}
		}
		if c.Kind == store.Slots && tx.Op == store.Allow {
			call.Abandoned = func(late batch.Answer) { s.freeSlots(tx, late) }
		}
	}
	if tx.Code != nil {
		call.Weight += 8
	}
	return severalTags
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

// freeSlots gives back the slots of an admission whose caller has left. If that
// fails, they expire with their lease.
func (s *Store) freeSlots(tx *store.Tx, late batch.Answer) {
	var out store.Outcome
	if decode(tx, late, departing(time.Now()), &out) != nil {
		return
	}
	refunds := slices.DeleteFunc(tx.Uncharge(&out), func(c store.Check) bool { return c.Kind != store.Slots })
	if len(refunds) == 0 {
		return
	}
	release := &store.Tx{
		Op: store.Update, Checks: refunds, From: -store.Forever, To: store.Forever,
		Owner: tx.Owner, Timeout: tx.Timeout,
	}
	_ = s.Apply(context.Background(), release, &out)
}
