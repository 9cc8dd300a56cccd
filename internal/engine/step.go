package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/limiter/limiter/internal/store"
)

// A step is the part of a decision that fits in one transaction. Unless the
// subjects are on several shards, that is the whole decision.
type step struct {
	transaction
	query query
	group []int // the indexes of its requests in the query

	// tooCostly is the error for a cost above a limit that was chosen by this host's
	// clock. It holds only if the store's clock agrees.
	tooCostly error
	// lookahead is as in a Decision.
	lookahead int64
	// outage is why the step is on the fallback store, or nil.
	outage error
	// replaced is the step that met that outage, until its late reply has been provided for.
	replaced *step
}

// init makes s, which is new or has been cleared, the step for some requests of a query.
func (s *step) init(q *query, group []int) {
	s.query = *q
	s.group = group
	s.store = q.requests[group[0]].Limiter.store
}

// clear drops all that the step refers to, and keeps its buffers.
func (s *step) clear() {
	s.clearChecks()
	s.query, s.store = query{}, nil
	s.clock = Clock{}
	s.tx.Code = nil
	s.outage = nil
}

// build asks the rules, and makes a transaction of their limits.
func (s *step) build(ctx context.Context) error {
	s.clearChecks()
	s.tooCostly = nil
	for _, i := range s.group {
		if err := s.addRequest(ctx, i); err != nil {
			return err
		}
	}
	s.tx.Link()
	s.lookahead = 0
	if s.query.ofWaiter {
		s.admitEarly()
	}
	s.tx.Op, s.tx.Code = s.operation()
	s.tx.Forecast = s.query.op == store.Issue
	return nil
}

// buildWithinBounds is build, and then checks the step as if it were the whole decision.
func (s *step) buildWithinBounds(ctx context.Context) error {
	if err := s.build(ctx); err != nil {
		return err
	}
	return checkLogsOf(s)
}

// operation returns what the transaction does, and the code if it is this step's.
func (s *step) operation() (store.Op, *store.Code) {
	switch {
	case s.tooCostly != nil: // it only needs the store's time
		return store.Peek, nil
	case s.query.hasCode(s.group):
		return s.query.op, s.query.code
	case s.query.op.Peeks():
		return store.Peek, nil
	default:
		return store.Allow, nil
	}
}

// addRequest adds a check for each limit of request i.
func (s *step) addRequest(ctx context.Context, i int) error {
	r := &s.query.requests[i]
	for rule := range r.Limiter.Rules {
		limit, err := s.ask(ctx, r, rule)
		if err != nil {
			return err
		}
		if limit == nil {
			continue
		}
		if err := s.validate(r, limit); err != nil {
			return err
		}
		action := r.Limiter.Pay
		if limit.Kind == store.Block {
			action = store.PayNever
		}
		check := s.add(r, limit, action)
		check.Request = uint8(i)
		check.Prefetch = r.Limiter.Prefetch && s.query.code == nil
	}
	return nil
}

// validate returns an error if the limit cannot admit the request, however long it waits.
func (s *step) validate(r *Request, limit *Limit) error {
	if limit.Kind == store.Slots && s.query.code != nil {
		return fmt.Errorf("%w: rule %q of %q: codes cannot hold a Concurrent slot", ErrInvalid, limit.Name, r.Limiter.Name)
	}
	if limit.Shadow || r.costTo(limit) <= limit.N {
		return nil
	}
	mayChange := limit.Source == Custom && limit.dependsOnTime() && !s.clock.fromStore
	if mayChange {
		s.tooCostly = costError(r, limit)
		return nil
	}
	return costError(r, limit)
}

// costError returns the error for a cost that is above a limit, or only above its share.
func costError(r *Request, limit *Limit) error {
	if limit.whole != nil {
		limit = limit.whole
	}
	if r.Cost <= limit.N {
		return unavailable(fmt.Errorf("the cost, %d, is above this replica's share of rule %q of %q", r.Cost, limit.Name, r.Limiter.Name))
	}
	return fmt.Errorf("%w: the cost, %d, is above the %d of rule %q of %q", ErrNever, r.Cost, limit.N, limit.Name, r.Limiter.Name)
}

// applyOrFallBack applies the step, which is built, and returns the step that has
// the answer. That is s itself or, in an outage, a new step on the fallback store.
func (s *step) applyOrFallBack(ctx context.Context, within *timeout) (*step, error) {
	err := s.applyOrNever(ctx, within)
	if err == nil {
		return s, nil
	}
	answered := s
	if isOutage(err) && !slices.ContainsFunc(s.query.requests, Request.failsClosed) {
		answered, err = s.fallBack(ctx, within, err)
	}
	if err != nil {
		s.refundLateReply(ctx, anyKind)
	}
	return answered, err
}

// fallBack makes the same requests to their limiters' shares.
func (s *step) fallBack(ctx context.Context, within *timeout, outage error) (*step, error) {
	shares := s.query
	shares.requests = nil
	for _, r := range s.query.requests {
		shares.requests = append(shares.requests, r.onShare())
	}
	fallback := &step{outage: outage, replaced: s}
	fallback.init(&shares, s.group)
	if err := fallback.build(ctx); err != nil {
		return s, err
	}
	return fallback, fallback.applyOrNever(ctx, within)
}

// applyOrNever applies the step, and turns a refusal that no wait would end into
// ErrNever. A cost that is too high stays an error in an outage, so that such a
// call neither fails open nor falls back.
func (s *step) applyOrNever(ctx context.Context, within *timeout) error {
	err := s.apply(ctx, within, s.buildWithinBounds)
	switch {
	case errors.Is(err, store.ErrCrossShard):
		return err
	case s.tooCostly != nil && ctx.Err() == nil:
		return s.tooCostly
	case err != nil || s.out.Admitted:
		return err
	}
	return s.betweenIsOver()
}

// betweenIsOver returns ErrNever if the step has an enforced Between that is over.
func (s *step) betweenIsOver() error {
	for i := range s.tx.Checks {
		c := &s.tx.Checks[i]
		if c.Kind == store.Between && !c.Shadow && s.out.Now >= c.Start+c.Span {
			return fmt.Errorf("%w: rule %q of %q is over", ErrNever, c.Name, s.query.requests[c.Request].Limiter.Name)
		}
	}
	return nil
}

func (s *step) appendReadings(readings []Reading) []Reading {
	for i := range s.out.Readings {
		c := &s.tx.Checks[i]
		readings = append(readings, Reading{})
		r := &readings[len(readings)-1]
		r.Reading = s.out.Readings[i]
		r.Limit, r.Cost = c.Limit, c.Cost
		r.Request = int(c.Request)
		r.Limiter = s.query.requests[r.Request].Limiter
	}
	return readings
}
