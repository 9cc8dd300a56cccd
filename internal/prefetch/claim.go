package prefetch

import "github.com/limiter/limiter/internal/store"

// A claim is what one check of a decision has to do with its counter's allotment.
// Its methods take the lock of the counter's row, unless they say that they need it.
type claim struct {
	counter
	check *store.Check
	role  role
	// allotment is the one that the check spends or fetches. For a check that is sent
	// as it is, it is any that had arrived before, so that the store's answer counts it.
	allotment *allotment
	// hadUnspentUnits says that the counter had some when the claim was made.
	hadUnspentUnits bool
}

type role uint8

const (
	otherRule role = iota // its counter can have no allotment, so it is only sent
	sentAsIs              // it is sent with its own cost
	fetches               // it is sent with its own cost and that of an allotment
	spends                // the allotment has paid it
	reads                 // it is a peek, which the allotment could pay
)

func (c claim) isSent() bool { return c.role != spends && c.role != reads }

func (c claim) changesTransaction() bool { return c.role == fetches || !c.isSent() }

// chooseRole starts the claim. If the check is not to be sent, it fills in the reading.
func (c *claim) chooseRole(tx *store.Tx, r *store.Reading, now instant) {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	a := c.currentAllotment()
	canPay := c.check.Prefetch && a != nil && a.canPay(c.check, now)
	switch {
	case canPay && tx.Op.Peeks():
		c.role = reads
		a.read(r, now)
	case canPay:
		c.role, c.allotment = spends, a
		r.Receipt = a.spend(c.check.Cost)
		a.read(r, now)
	default:
		c.chooseHowToSend(tx, a, now)
	}
}

// chooseHowToSend needs the row's lock. The counter's allotment is a, or nil.
func (c *claim) chooseHowToSend(tx *store.Tx, a *allotment, now instant) {
	c.hadUnspentUnits = c.hasUnspentUnits()
	// A fetch never runs beside another, and never takes the place of another limit's allotment.
	mayFetch := isCounted(tx, c.check) && (a == nil || a.isLiveFor(c.check))
	if size := c.row.traffic.allotmentSize(c.hash, c.check); mayFetch && size > 0 {
		if a != nil {
			a.end()
		}
		c.role, c.allotment = fetches, c.startFetch(tx, c.check, size, now)
		return
	}
	c.role = sentAsIs
	if a != nil && a.state == live {
		c.allotment = a
	}
}

// completeSent takes in the reading of a check that was sent as it is.
func (c *claim) completeSent(r *store.Reading) {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.row.traffic.noteUsed(c.hash, r.Used)
	a := c.allotment
	if a == nil {
		return
	}
	a.used = r.Used
	if c.check.Prefetch {
		a.discount(r)
	}
	if a.used > a.limit.N { // a higher limit has used the room that the allotment had under its own
		a.end()
	}
}

// completeFetch takes the allotment out of the reading of a check that fetches.
func (c *claim) completeFetch(r *store.Reading, storeTime int64) {
	now := c.table.now()
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.row.traffic.noteUsed(c.hash, r.Used)
	a := c.allotment
	if refused := r.Receipt.Units == 0; refused {
		a.end()
		return
	}
	a.arrive(r, storeTime, now)
	r.Receipt = a.receiptFor(c.check.Cost)
	r.Used -= a.size
}

// putBack undoes a claim that spends, in a decision that was not admitted.
func (c *claim) putBack() {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.allotment.takeBack(c.check.Cost)
}

// dropFetch undoes a claim that fetches, when the store has given no reading. The store
// may have charged it. So the counter is cooled, or lost replies would use up its quota.
func (c *claim) dropFetch() {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.allotment.end()
	c.row.traffic.forget(c.hash)
}

// mayHaveMetAllotment reports whether the store may have counted an allotment against
// the check. That of another call's fetch in flight is left out, since nobody waits for it.
func (c *claim) mayHaveMetAllotment() bool {
	if c.role == otherRule {
		return false
	}
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	return c.role == fetches || c.hadUnspentUnits || c.hasUnspentUnits()
}

// hasUnspentUnits reports whether the counter has some in an allotment that has
// arrived, or in a refund on its way. It needs the row's lock.
func (c *claim) hasUnspentUnits() bool {
	a := c.currentAllotment()
	return (a != nil && a.left > 0) || c.isBeingRefunded()
}
