package memstore

import "github.com/limiter/limiter/internal/store"

// counter is a fixed window: a count that expires when its span ends. A receipt's
// detail is the entry's ID.
type counter struct{}

const maxDebt = 1_000_000_000_000

func (counter) load(c *check) int64 { return c.entry.count }

func (counter) timeUntil(c *check, _ int64) int64 { return c.entry.expires - c.now() }

func (counter) add(c *check) int64 {
	switch {
	case c.entry != nil:
	case c.Kind == store.Between:
		c.expireAt(c.Start + c.Span)
	default:
		c.expireAt(c.now() + c.Span)
	}
	c.entry.count = min(c.entry.count+c.Cost, maxDebt)
	c.detail = c.entry.id
	return c.entry.count
}

func (counter) remove(c *check) {
	if c.entry.id != c.Receipt.Detail {
		return
	}
	c.entry.count -= c.Cost
	if c.entry.count <= 0 {
		c.deleteKey()
	}
}
