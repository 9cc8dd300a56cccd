package memstore

import "slices"

// sliding is a sliding window log. A receipt's mark is the time of its units, and
// its detail is the entry's ID.
type sliding struct{}

// A unitLog has the time of each unit, oldest first.
type unitLog struct{ times []int64 }

const maxUnits = 10_000

func (sliding) load(c *check) int64 {
	times := valueOf[unitLog](c.entry).times
	first, _ := slices.BinarySearch(times, c.now()-c.Span+1)
	return int64(len(times) - first)
}

func (sliding) timeUntil(c *check, level int64) int64 {
	times := valueOf[unitLog](c.entry).times
	return times[len(times)-1-int(level)] + c.Span - c.now()
}

func (sliding) add(c *check) int64 {
	c.mark = c.now()
	if c.entry != nil { // keeps the order if the clock steps back
		c.mark = max(c.mark, c.entry.expires-c.Span)
	}
	c.expireAt(c.mark + c.Span)
	c.detail = c.entry.id
	log := valueOf[unitLog](c.entry)
	cost := min(c.Cost, maxUnits)
	used := min(c.used+cost, maxUnits)
	kept := log.times[len(log.times)-int(used-cost):]
	log.times = slices.Grow(kept, int(cost))
	for range cost {
		log.times = append(log.times, c.mark)
	}
	return used
}

func (sliding) remove(c *check) {
	if c.entry.id != c.Receipt.Detail {
		return
	}
	log := valueOf[unitLog](c.entry)
	first, _ := slices.BinarySearch(log.times, c.Receipt.Mark)
	after, _ := slices.BinarySearch(log.times, c.Receipt.Mark+1)
	log.times = slices.Delete(log.times, max(first, after-int(c.Cost)), after)
	if len(log.times) == 0 {
		c.deleteKey()
	} else {
		c.expireAt(log.times[len(log.times)-1] + c.Span)
	}
}
