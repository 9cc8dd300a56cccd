// Package redisstore is the store on Redis. It owns the keys, the Lua that reads
// and writes them, and that script's arguments and replies. docs/operations.md
// describes the storage format, which every later release must read.
//
// Its tests are in internal/storetest, the suite of every store, and in internal/apitest.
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
	s.client = batch.New(d, &batch.Script[job]{
		Source: source, Hash: hash, Key: routingKey, Encode: encode, EncodeForProxy: encodeForProxy, Split: s.split,
	})
	return s
}

// Sharded implements [store.Store].
func (s *Store) Sharded() bool { return s.client.Sharded() }

// Shard names the shard of a hash tag, as far as it is known: the keys with one name fail
// together. A proxy hides its shards, so there each hash tag has a name of its own.
func (s *Store) Shard(tag store.HashTag) string {
	switch {
	case s.router != nil:
		return s.router.Owner(tagKey(tag))
	case s.Sharded():
		return tagKey(tag)
	}
	return ""
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, tx *store.Tx, out *store.Outcome) (err error) {
	c := newCall(tx)
	if tx.Op == store.Update {
		err = s.sendUpdate(ctx, c, out)
	} else {
		err = s.sendDecision(ctx, c, out)
	}
	c.recycle()
	return storeError(err)
}

func (s *Store) sendDecision(ctx context.Context, c *call, out *store.Outcome) error {
	s.prepareDecision(ctx, c)
	for {
		s.send(ctx, c)
		if c.answer.Err != nil {
			out.Late = c.lateReply()
			return c.answer.Err
		}
		if err := c.decode(out); err != nil || !c.Job.missedDeadline(out) {
			return err
		}
		c.Job.deadline = store.Forever // the caller is still here, so Redis's clock has jumped
	}
}

func (s *Store) sendUpdate(ctx context.Context, c *call, out *store.Outcome) error {
	tx := c.Job.Tx
	c.Update = true
	if hasReset(tx) {
		c.Job.reset = resets.begin()
		defer resets.end(c.Job.reset)
	}
	if needsMarker(tx) {
		c.addMarker()
	}

	s.send(ctx, c)
	if errors.Is(c.answer.Err, store.ErrCrossShard) && c.Job.hasMarker && tx.Marker.Keep {
		c.Job = cancellation(tx.Marker)
		c.route()
		s.send(ctx, c)
	}
	err := c.answer.Err
	if err == nil {
		err = c.decode(out)
	}
	switch {
	case !c.Job.hasMarker:
	case err != nil && !c.answer.NotRun:
		tx.Marker.Keep = true
	case err == nil && !out.Stale && !tx.Marker.Keep:
		s.spend(tx.Marker)
	}
	return err
}

// send runs the call's job at most once, and sets its answer. A job that shared a script
// call with the keys of another shard is sent again.
func (s *Store) send(ctx context.Context, c *call) {
	for resent := false; ; resent = true {
		if c.SeveralTags && s.Sharded() {
			c.answer = batch.Answer{Err: store.ErrCrossShard, NotRun: true}
			return
		}
		c.answer = s.client.Do(ctx, &c.Call)
		if resent || !errors.Is(c.answer.Err, batch.ErrCrossSlot) {
			return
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
