package prefetch

import "github.com/limiter/limiter/internal/store"

// A claim is what one check of a decision has to do with its counter's allotment.
type claim struct {
	counter
	check *store.Check
	role  role
	// allotment is the one that the check spends or fetches. For a check that
	// asks, it is any that had arrived before, so that the store's answer counts it.
	allotment *allotment
	// hadUnspentUnits says that the counter had some when the claim was made.
	hadUnspentUnits bool
}

type role uint8

const (
	otherRule role = iota // its counter can have no allotment, so it is only sent
	asks                  // it is sent with its own cost
	fetches               // it is sent with its own cost and that of an allotment
	spends                // the allotment has paid it
	reads                 // it is a peek, which the allotment could pay
)

func (c claim) isSent() bool { return c.role != spends && c.role != reads }

func (c claim) changesTransaction() bool { return c.role == fetches || !c.isSent() }

// make chooses the role. If the check is not to be sent, it fills in the reading.
func (c *claim) make(tx *store.Tx, r *store.Reading, now instant) {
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
		c.askOrFetch(tx, a, now)
	}
}

// askOrFetch chooses the role of a check that is sent. The counter's allotment is a, or nil.
func (c *claim) askOrFetch(tx *store.Tx, a *allotment, now instant) {
	c.hadUnspentUnits = c.hasUnspentUnits()
	// A fetch never waits for another, and never takes the place of another limit's allotment.
	mayFetch := c.check.Prefetch && !tx.Op.Peeks() && (a == nil || a.isFor(c.check))
	if size := c.allotmentSize(); mayFetch && size > 0 {
		if a != nil {
			a.end()
		}
		c.role, c.allotment = fetches, c.startFetch(tx, c.check, size, now)
		return
	}
	c.role = asks
	if a != nil && a.state == live {
		c.allotment = a
	}
}

func (c *claim) allotmentSize() int64 {
	traffic := c.row.traffic.find(c.hash)
	if traffic == nil {
		return 0
	}
	return traffic.allotmentSize(c.check)
}

// completeAsk takes in the reading of a claim that asks.
func (c *claim) completeAsk(r *store.Reading) {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.noteUsed(r)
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

// completeFetch takes the allotment out of the reading of a claim that fetches.
func (c *claim) completeFetch(r *store.Reading, storeTime int64) {
	now := c.table.now()
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.noteUsed(r)
	a := c.allotment
	if refused := r.Receipt.Units == 0; refused {
		a.end()
		return
	}
	a.arrive(r, storeTime, now)
	r.Receipt = a.receiptFor(c.check.Cost)
	r.Used -= a.size
}

func (c *claim) noteUsed(r *store.Reading) {
	if traffic := c.row.traffic.find(c.hash); traffic != nil {
		traffic.used = r.Used
	}
}

// putBack undoes a claim that spends, in a decision that was not admitted.
func (c *claim) putBack() {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.allotment.putBack(c.check.Cost)
}

// dropFetch undoes a claim that fetches, when the store has given no reading. The store
// may have charged it. So the counter is cooled, or cancelled calls would use up its quota.
func (c *claim) dropFetch() {
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	c.allotment.end()
	c.row.traffic.forget(c.hash)
}

// mayHaveMetAllotment reports whether the store may have counted an allotment against the check.
func (c *claim) mayHaveMetAllotment() bool {
	if c.role == otherRule {
		return false
	}
	c.row.mu.Lock()
	defer c.row.mu.Unlock()
	return c.role == fetches || c.hadUnspentUnits || c.hasUnspentUnits()
}
