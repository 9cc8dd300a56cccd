package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A repeat gets at least this timeout, since no caller waits for it.
const shortestRepeat = time.Second

// repeat is the pool's attempt. It reports whether the part needs another.
func (p *part) repeat() (again bool) {
	d := p.delivery
	work := &p.backend().work
	work.add(d.era) // so that Flush returns only when the observers know of a loss
	defer work.done(d.era)
	again, loss := p.repeatInTurn()
	if loss != nil {
		d.tellLoss(loss)
	}
	return again
}

func (p *part) repeatInTurn() (again bool, loss error) {
	p.turn <- struct{}{}
	defer p.endTurn()
	if !p.queued { // a caller has ended it
		return false, nil
	}
	if p.onlyFreesExpiredSlots() {
		p.end(nil)
		return false, nil
	}

	within := p.delivery.limiter.newTimeout()
	within.Length = max(within.Length, shortestRepeat)
	set := newChangeSet(p.changes)
	set.hasNoCaller = true
	p.attempt(p.delivery.ctx, &within, set)

	poolIsClosed := p.backend().pending.staysClosed(p.err)
	switch {
	case p.parts != nil:
		return false, p.queueParts()
	case p.ended:
		return false, p.err
	case p.needsRepeat() && !poolIsClosed:
		return true, nil
	}
	p.giveUp(p.err)
	return false, p.err
}

// queueParts hands the new parts of a split to the pool. It returns the error of any that found no room.
func (p *part) queueParts() (loss error) {
	p.err = errOnItsWay // for a caller that is waiting for its turn
	for _, each := range p.parts {
		each.turn <- struct{}{}
		each.joinQueue()
		loss = cmp.Or(loss, each.err)
		each.endTurn()
	}
	return loss
}

// onlyFreesExpiredSlots reports whether the leases have ended, so that nothing is left to do.
func (p *part) onlyFreesExpiredSlots() bool {
	age := time.Since(p.delivery.began)
	stillMatters := func(c store.Check) bool { return c.Kind != store.Slots || age <= store.Duration(c.Span) }
	return !slices.ContainsFunc(p.changes, func(c *change) bool {
		return c.edit != nil || slices.ContainsFunc(c.checks, stillMatters)
	})
}
