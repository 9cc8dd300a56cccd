package memstore

import (
	"slices"
	"sort"

	"github.com/limiter/limiter/internal/store"
)

// slots counts calls in progress. A receipt's mark is the name of its slot.
type slots struct{}

type slot struct{ name, expires int64 }

// A slotList is in the order in which its slots expire.
type slotList []slot

// expiredBy returns how many of the slots have expired at a time.
func (l slotList) expiredBy(at int64) int {
	return sort.Search(len(l), func(i int) bool { return l[i].expires > at })
}

// without takes time only for the slots before the named one. A slot that is due
// for renewal is among the first.
func (l slotList) without(name int64) slotList {
	i := slices.IndexFunc(l, func(s slot) bool { return s.name == name })
	if i < 0 {
		return l
	}
	copy(l[1:], l[:i])
	return l[1:]
}

func (slots) load(c *check) int64 {
	list := *valueOf[slotList](c.entry)
	return int64(len(list) - list.expiredBy(c.now()))
}

func (slots) timeUntil(c *check, level int64) int64 {
	list := *valueOf[slotList](c.entry)
	return list[len(list)-1-int(level)].expires - c.now()
}

func (slots) save(c *check, list slotList) {
	list = list[list.expiredBy(c.now()):]
	if len(list) == 0 {
		c.deleteKey()
		return
	}
	c.expireAt(list[len(list)-1].expires)
	*valueOf[slotList](c.entry) = list
}

func (s slots) add(c *check) int64 {
	var list slotList
	if c.entry != nil {
		list = *valueOf[slotList](c.entry)
	}
	c.mark = newMark()
	if c.Action == store.Renew {
		c.mark = c.Receipt.Mark
		list = list.without(c.mark)
	}
	expires := c.now() + c.Span
	s.save(c, slices.Insert(list, list.expiredBy(expires), slot{c.mark, expires}))
	return c.used + 1
}

func (s slots) remove(c *check) { s.save(c, valueOf[slotList](c.entry).without(c.Receipt.Mark)) }
