package memstore

import (
	"math/rand/v2"

	"github.com/limiter/limiter/internal/store"
)

// A check is a store.Check, and what is known of its counter during a transaction.
type check struct {
	*store.Check
	tx         *transaction
	hash       uint64
	entry      *entry // nil if the key does not exist
	used, wait int64
	// For the receipt. What they mean depends on the algorithm.
	mark, detail int64
	debt         debt // of a token bucket
}

// An algorithm is a way of counting.
type algorithm interface {
	// load returns the units in use. The check has an entry.
	load(c *check) int64
	// timeUntil returns the time until no more than level units are in use.
	timeUntil(c *check, level int64) int64
	// add charges the cost, and returns the units in use.
	add(c *check) int64
	// remove gives back the cost from the charge of the receipt. The check has an entry.
	remove(c *check)
}

var algorithms = [...]algorithm{
	store.Window: counter{}, store.Cooldown: counter{}, store.Between: counter{}, store.Block: counter{},
	store.Sliding: sliding{}, store.Bucket: bucket{}, store.Slots: slots{}, store.Backoff: backoff{},
}

// Marks are numbers modulo 2^52, as in Lua.
const marks = 1 << 52

func newMark() int64 { return rand.Int64N(marks) }

func (c *check) now() int64 { return c.tx.now }

// closed reports whether the check is a Between outside its span, which counts nothing.
func (c *check) closed() bool {
	return c.Kind == store.Between && (c.now() < c.Start || c.now() >= c.Start+c.Span)
}

func (c *check) load() {
	c.entry = c.tx.table(c.hash).find(&c.Key, c.Subject, c.hash, c.now())
	c.used = 0
	if c.entry != nil && !c.closed() {
		c.used = algorithms[c.Kind].load(c)
	}
}

// expireAt sets when the check's key expires. It creates the key if there is
// none, and deletes it if that time has come.
func (c *check) expireAt(expires int64) {
	switch {
	case expires <= c.now():
		c.deleteKey()
	case c.entry == nil:
		c.entry = c.tx.insert(&c.Key, c.Subject, c.hash, expires)
	default:
		c.tx.table(c.hash).setExpiry(c.entry, expires)
	}
}

func (c *check) deleteKey() {
	c.tx.table(c.hash).delete(c.entry)
	c.entry = nil
}

// extend makes a cooldown or block last for at least its span from now.
func (c *check) extend() {
	ends := c.now() + c.Span
	if c.entry != nil && c.entry.expires >= ends {
		return
	}
	c.expireAt(ends)
	if c.entry != nil {
		c.entry.count = 1
	}
}

// timeToFit returns the time until the check has room for its cost.
func (c *check) timeToFit() int64 {
	switch room := c.N - c.Cost; {
	case c.closed() && c.now() < c.Start:
		return c.Start - c.now()
	case c.closed() || room < 0:
		return c.Span
	case c.used > room:
		return algorithms[c.Kind].timeUntil(c, room)
	}
	return 0
}

func (c *check) pays(action store.Action) bool {
	return c.Admits(c.wait) && c.Action == action && !c.SharesKey
}

func (c *check) paysOnAdmission() bool { return c.pays(store.PayOnAdmission) }

// pay charges the checks that admit and have the action. A check that shares its
// key is paid for by another, and reads the key again.
func (t *transaction) pay(action store.Action) {
	for i := range t.checks {
		if c := &t.checks[i]; c.pays(action) {
			c.used = algorithms[c.Kind].add(c)
		}
	}
	for i := range t.checks {
		if c := &t.checks[i]; c.SharesKey {
			c.load()
		}
	}
}

// testAndPay applies a decision: it tests every check, and charges them only if all admit.
func (t *transaction) testAndPay(tx *store.Tx, out *store.Outcome) error {
	out.Admitted = true
	for i := range t.checks {
		c := &t.checks[i]
		c.wait = c.timeToFit()
		out.Admitted = out.Admitted && (c.Admits(c.wait) || c.Shadow)
	}
	switch {
	case tx.Code != nil:
		if err := t.withCode(tx, out); err != nil {
			return err
		}
	case tx.Op == store.Allow && out.Admitted:
		if err := t.reserve(0, (*check).paysOnAdmission); err != nil {
			return err
		}
		t.pay(store.PayOnAdmission)
	}

	for i := range t.checks {
		c := &t.checks[i]
		out.Readings = append(out.Readings, store.Reading{Wait: c.wait, Used: min(c.used, c.N)})
		r := &out.Readings[i]
		if r.Used > 0 {
			r.Refill = algorithms[c.Kind].timeUntil(c, r.Used-1)
		}
		if tx.Forecast {
			r.Next = c.timeToFit()
		}
		if out.Admitted && tx.Charged(c.Check, c.wait) {
			r.Receipt = store.Receipt{Units: c.Cost, Used: r.Used, At: t.now, Mark: c.mark, Detail: c.detail}
		}
	}
	return nil
}

// applyActions applies an update.
func (t *transaction) applyActions() error {
	if err := t.reserve(0, func(c *check) bool { return c.Action != store.Reset && c.Action != store.Refund }); err != nil {
		return err
	}
	for i := range t.checks {
		switch c := &t.checks[i]; {
		case c.SharesKey:
		case c.Action == store.Charge && !c.closed(), c.Action == store.Renew:
			algorithms[c.Kind].add(c)
		case c.Action == store.Reset && c.entry != nil:
			c.deleteKey()
		case c.Action == store.Extend:
			c.extend()
		case c.Action == store.Refund && c.entry != nil:
			algorithms[c.Kind].remove(c)
		}
	}
	return nil
}
