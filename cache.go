package limiter

import (
	"slices"
	"sync"
	"time"
)

const maxRefusalAge = time.Second

// A refusalCache holds the latest refusal of up to size subjects.
type refusalCache struct {
	size int // 0 turns it off

	mu       sync.RWMutex
	refusals map[string]*refusal
	epoch    uint64 // counts invalidations, so a refusal that raced one is dropped
}

type refusal struct {
	result   Result
	cost     int
	received time.Time
	expires  time.Time
}

// recall sets res to the refusal for p, counted down to now, or else returns
// the epoch to pass to remember.
func (c *refusalCache) recall(p *part, now time.Time, res *Result) (found bool, epoch uint64) {
	c.mu.RLock()
	r, epoch := c.refusals[p.subject], c.epoch
	c.mu.RUnlock()
	if r == nil || r.cost != p.cost || !now.Before(r.expires) {
		return false, epoch
	}
	passed := max(now.Sub(r.received), 0).Truncate(time.Millisecond)
	*res = r.result
	res.Rules = slices.Clone(res.Rules)
	res.countDown(passed)
	for i := range res.Rules {
		res.Rules[i].countDown(passed)
	}
	return true, epoch
}

func (s *Status) countDown(passed time.Duration) {
	s.RetryAfter, s.RefillAfter = max(s.RetryAfter-passed, 0), max(s.RefillAfter-passed, 0)
}

// remember keeps a refusal. It expires counting from when the call was made,
// and counts down from when it came back, so that neither errs towards refusing
// too long or retrying too soon.
func (c *refusalCache) remember(p *part, res *Result, asked time.Time, epoch uint64) {
	r := &refusal{*res, p.cost, time.Now(), asked.Add(min(res.RetryAfter-time.Millisecond, maxRefusalAge))}
	r.result.Rules = slices.Clone(res.Rules)
	c.mu.Lock()
	defer c.mu.Unlock()
	if epoch != c.epoch {
		return
	}
	if c.refusals == nil {
		c.refusals = map[string]*refusal{}
	}
	if len(c.refusals) >= c.size && c.refusals[p.subject] == nil {
		for victim := range c.refusals { // a random one
			delete(c.refusals, victim)
			break
		}
	}
	c.refusals[p.subject] = r
}

// forget drops a refusal whose wait an admission has made longer.
func (c *refusalCache) forget(subject string) {
	if c.size == 0 {
		return
	}
	c.mu.RLock()
	_, found := c.refusals[subject]
	c.mu.RUnlock()
	if found {
		c.invalidate(subject)
	}
}

// invalidate drops the subject's refusal, and any on its way from Redis.
func (c *refusalCache) invalidate(subject string) {
	if c.size == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.refusals, subject)
	c.epoch++
}
