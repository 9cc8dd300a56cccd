package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/store"
)

// giveUpAfter leaves the last attempt ample time to find the marker of the first.
const giveUpAfter = store.MarkerTTL / 2

// A part is the changes of a delivery that fit in one transaction, and the marker that
// makes them safe to repeat. Callers attempt it with try, and the pool with repeat (repeat.go).
type part struct {
	delivery *delivery
	changes  []*change
	turn     chan struct{} // full during an attempt, so that attempts never overlap
	tries    atomic.Int64  // how many attempts of callers have ended

	// The rest belongs to whoever has the turn.
	marker   store.Marker
	clock    Clock // the store's time, once this host's has proved wrong; it saves the next attempt a round trip
	err      error // of the latest attempt
	ended    bool  // it has been applied or, with an err, given up
	queued   bool  // the pool repeats it
	fellBack bool  // its edits were made on the shares
	// parts take its place once it has been split. They are never joined again, since each has its own marker.
	parts []*part
}

func (p *part) init(d *delivery, changes []*change) {
	p.delivery, p.changes = d, changes
	p.turn = make(chan struct{}, 1)
	p.ended = len(changes) == 0
	if !p.ended {
		p.marker = store.Marker{Scope: changes[0].Limiter.Scope, Subject: changes[0].Stored}
	}
}

func (p *part) backend() *Backend { return p.delivery.limiter.Backend }

var (
	errOnItsWay    = unavailable(fmt.Errorf("an earlier attempt is still on its way: %w", os.ErrDeadlineExceeded))
	errInterrupted = unavailable(errors.New("a rule panicked in another call, so the update will be repeated"))

	errTooOld  = errors.New("it has failed for an hour")
	errTooMany = fmt.Errorf("%d others are pending", maxPending)
)

// try is [delivery.try] for one part. Concurrent callers share one attempt.
func (p *part) try(ctx context.Context, within *timeout) (sent bool, err error) {
	earlierTries := p.tries.Load()
	if !p.takeTurn(within) {
		return false, errOnItsWay
	}
	defer p.endTurn()
	if p.ended || p.tries.Load() > earlierTries {
		return false, p.err
	}
	defer p.tries.Add(1)

	if p.parts == nil {
		sent = true
		p.sendForCaller(ctx, within)
	}
	if p.parts != nil { // it was split, perhaps just now
		sent = p.tryParts(ctx, within)
	}
	return sent, p.err
}

// takeTurn reports false if another attempt lasts beyond the timeout.
func (p *part) takeTurn(within *timeout) bool {
	select {
	case p.turn <- struct{}{}:
		return true
	default:
	}
	select {
	case p.turn <- struct{}{}:
		return true
	case <-time.After(within.Left()):
		return false
	}
}

func (p *part) endTurn() { <-p.turn }

// sendForCaller sends the part, and once more if that fails, so that one dead connection
// is no error. If it fails again, or a rule panics, the pool repeats it.
func (p *part) sendForCaller(ctx context.Context, within *timeout) {
	defer func() {
		if p.needsRepeat() && !p.queued {
			p.joinQueue()
		}
	}()
	p.attempt(ctx, within, newChangeSet(p.changes))
	if p.needsRepeat() && within.Left() > 0 {
		p.attempt(ctx, within, newChangeSet(p.changes))
	}
	if isOutage(p.err) && !p.fellBack {
		p.fellBack = true
		_ = sendAndForgetRefusals(ctx, within, editsOnShares(p.changes)) // the caller gets the outage either way
	}
}

// tryParts tries all the parts at the same time. One that fails does not stop the others.
func (p *part) tryParts(ctx context.Context, within *timeout) (sent bool) {
	p.err = errInterrupted
	each := make([]bool, len(p.parts))
	errs := inParallel(len(p.parts), func(i int) (err error) {
		own := *within
		each[i], err = p.parts[i].try(ctx, &own)
		return err
	})
	p.err = errors.Join(errs...)
	// The error for a loss must not match ErrUnavailable. The pool still repeats the other parts.
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrNever) }); i >= 0 {
		p.end(errs[i])
	}
	return slices.Contains(each, true)
}

// The methods below need the turn.

// attempt sends the changes in a new set, and notes the result.
func (p *part) attempt(ctx context.Context, within *timeout, set *changeSet) {
	if p.isTooOld() {
		p.giveUp(errors.Join(errTooOld, p.err))
		return
	}
	// After an attempt, only the store can say that a split is safe, since that attempt may have run.
	earlierErr := p.err
	if earlierErr == nil && !allTogether(p.changes, (*change).fitsOneTransactionWith) {
		p.split()
		return
	}
	p.err = errInterrupted
	set.tx.Marker, set.clock = &p.marker, p.clock
	p.err = set.buildAndSend(ctx, within)
	if set.clock.fromStore {
		p.clock = Clock{now: set.clock.now}
	}
	forgetRefusals(p.changes)
	forgetRefusalsOf(p.delivery.alsoCached)
	switch {
	case p.err == nil:
		p.end(nil)
	case errors.Is(p.err, store.ErrCrossShard):
		p.split()
	case errors.Is(p.err, store.ErrHalfApplied):
		p.giveUp(errors.Join(store.ErrHalfApplied, earlierErr))
	}
}

func (p *part) needsRepeat() bool { return isUnavailable(p.err) }

// isTooOld also goes by the date, since the monotonic clock stops while a host sleeps.
func (p *part) isTooOld() bool {
	now, began := time.Now(), p.delivery.began
	return now.Sub(began) >= giveUpAfter || now.Round(0).Sub(began) >= giveUpAfter
}

func (p *part) split() {
	for _, changes := range split(p.changes, (*change).fitsOneTransactionWith) {
		each := new(part)
		each.init(p.delivery, changes)
		p.parts = append(p.parts, each)
	}
	p.err = nil
	p.leaveQueue()
}

// giveUp ends the part. Its error only quotes the cause, so that it does not match ErrUnavailable.
func (p *part) giveUp(cause error) {
	text := "limiter: the update was given up: " + strings.ReplaceAll(cause.Error(), "\n", ": ")
	err := driver.Mark(errors.New(text), ErrNever)
	p.backend().pending.noteLoss(err)
	p.end(err)
}

func (p *part) end(err error) {
	p.ended, p.err = true, err
	p.leaveQueue()
}

func (p *part) joinQueue() {
	if !p.backend().pending.add(p) {
		p.giveUp(errors.Join(errTooMany, p.err))
		return
	}
	p.queued = true
	p.backend().work.add(p.delivery.era)
}

func (p *part) leaveQueue() {
	if !p.queued {
		return
	}
	p.queued = false
	p.backend().pending.remove()
	p.backend().work.done(p.delivery.era)
}
