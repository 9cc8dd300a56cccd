// Package redisstore is the store on Redis. It owns the keys, the Lua that reads
// and writes them, and that script's arguments and replies. docs/operations.md
// describes the storage format, which every later release must read.
package redisstore

import (
	"context"
	"errors"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/store"
)

// A Store sends transactions to Redis, and merges concurrent ones into batches.
type Store struct {
	client *batch.Client[job]
	router driver.Router // nil if all calls go to one address
	clock  redisClock
	spent  spentMarkers
	owner  any
}

// New returns a store on the driver. It does no I/O. The store keeps its owner alive
// while it has work to do, so that the owner can still be found and asked to finish it.
func New(d driver.Driver, owner any) *Store {
	s := &Store{router: d.Router, owner: owner}
	s.client = batch.New(d, &batch.Script[job]{Source: source, Hash: hash, Key: routingKey, Encode: encode, Split: s.split})
	return s
}

// Sharded implements [store.Store].
func (s *Store) Sharded() bool { return s.client.Sharded() }

// Shard names the shard of a subject, as far as it is known: the keys with one name fail
// together. A proxy hides its shards, so there each hash tag has a name of its own.
func (s *Store) Shard(scope, subject string) string {
	tag := key{Key: &store.Key{Scope: scope}, subject: subject}
	switch {
	case s.router != nil:
		return s.router.Owner(tag.String())
	case s.Sharded():
		return tag.String()
	}
	return ""
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	var call batch.Call[job]
	describe(&call, tx)
	if tx.Op == store.Update {
		return s.update(ctx, &call, out)
	}
	s.prepareDecision(ctx, &call)
	sent := departing(call.Start)
	for {
		answer := s.send(ctx, &call)
		if answer.Err != nil {
			out.Late = lateReadings(tx, call.Late, sent)
			return storeError(answer.Err)
		}
		if err := decode(tx, answer, sent, out); err != nil || !call.Job.missedDeadline(out) {
			return err
		}
		call.Job.deadline = store.Forever // the caller is still here, so Redis's clock has jumped
	}
}

// update is Apply for an update.
func (s *Store) update(ctx context.Context, call *batch.Call[job], out *store.Outcome) error {
	tx := call.Job.Tx
	call.Update = true
	if hasReset(tx) {
		call.Job.reset = resets.begin()
		defer resets.end(call.Job.reset)
	}
	if needsMarker(tx) {
		call.Job.addMarker()
	}

	answer := s.send(ctx, call)
	err := answer.Err
	if err == nil {
		err = decode(tx, answer, departure{}, out)
	}
	switch {
	case !call.Job.hasMarker:
	case err != nil && !answer.NotRun:
		tx.Marker.Keep = true
	case err == nil && !out.Stale && !tx.Marker.Keep:
		s.spend(tx.Marker)
	}
	return storeError(err)
}

// send runs a job at most once. If it shared a script call with the keys of another shard, it is sent again.
func (s *Store) send(ctx context.Context, call *batch.Call[job]) batch.Answer {
	for resent := false; ; resent = true {
		if call.Job.severalTags && s.Sharded() {
			return batch.Answer{Err: store.ErrCrossShard, NotRun: true}
		}
		answer := s.client.Do(ctx, call)
		if answer.Err == nil || resent || !errors.Is(answer.Err, batch.ErrCrossSlot) {
			return answer
		}
	}
}

// storeError returns an error, or nil, as package store describes it.
func storeError(err error) error {
	if errors.Is(err, batch.ErrOutage) {
		return store.OutageError{Cause: err}
	}
	return err
}
