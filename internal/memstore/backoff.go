package memstore

// backoff is a cooldown that grows: one unit is in use during the wait. The key
// expires one span after the wait. A receipt has the mark, and its detail is the
// end of the wait before its own.
type backoff struct{}

// A series is the admissions since a backoff last forgot. Its mark starts at
// random, and grows by 1 with each of them.
type series struct{ steps, waitEnds, mark int64 }

func (b backoff) load(c *check) int64 {
	if b.timeUntil(c, 0) > 0 {
		return 1
	}
	return 0
}

func (backoff) timeUntil(c *check, _ int64) int64 { return valueOf[series](c.entry).waitEnds - c.now() }

func (backoff) save(c *check, s series) {
	if s.steps == 0 {
		c.deleteKey()
		return
	}
	c.expireAt(s.waitEnds + c.Span)
	if c.entry != nil {
		*valueOf[series](c.entry) = s
	}
}

func (b backoff) add(c *check) int64 {
	s := series{waitEnds: c.now(), mark: newMark()}
	if c.entry != nil {
		s = *valueOf[series](c.entry)
	}
	wait := c.Waits.At(int(min(s.steps, int64(c.Waits.Len()-1))))
	c.mark, c.detail = s.mark+1, s.waitEnds
	b.save(c, series{s.steps + 1, max(s.waitEnds, c.now()+wait), c.mark})
	return b.load(c)
}

func (b backoff) remove(c *check) {
	s := *valueOf[series](c.entry)
	switch later := s.mark - c.Receipt.Mark; { // the admissions since
	case later == 0:
		b.save(c, series{s.steps - 1, c.Receipt.Detail, s.mark - 1})
	case 0 < later && later <= 1<<30: // otherwise it has started again
		b.save(c, series{s.steps - 1, s.waitEnds, s.mark})
	}
}
