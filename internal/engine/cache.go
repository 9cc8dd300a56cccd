package engine

import (
	"context"
	"slices"
	"time"
)

// allowThroughCache is Allow for one request whose limiter has a refusal cache.
func allowThroughCache(ctx context.Context, q *query, d *Decision) error {
	r := &q.requests[0]
	cache := r.Limiter.refusals
	if readings, age, found := cache.Get(r.Subject, r.Cost); found && ctx.Err() == nil {
		d.repeatRefusal(readings, age)
		return nil
	}
	miss := cache.Miss(r.Subject, r.Cost)
	if err := answer(ctx, q, d); err != nil {
		return err
	}
	if d.Admitted {
		return nil
	}
	// A slot may be freed, and Redis may be back, at any moment.
	if waits := d.waits(); waits.slot == 0 && d.Outage == nil {
		cache.Keep(miss, slices.Clone(d.Readings), waits.fixed)
	}
	return nil
}

// repeatRefusal makes d an earlier refusal, with its waits counted down.
func (d *Decision) repeatRefusal(readings []Reading, age time.Duration) {
	d.Readings = append(d.Readings, readings...)
	for i := range d.Readings {
		d.Readings[i].CountDown(age.Milliseconds())
	}
}

// forgetOutdatedRefusals follows an admission, which makes the wait of a cached refusal longer.
func forgetOutdatedRefusals(requests []Request) {
	for i := range requests {
		r := &requests[i]
		if cache := r.Limiter.refusals; cache != nil && cache.Has(r.Subject) {
			cache.Forget(r.Subject)
		}
	}
}

// forgetRefusals follows an update, which may have made room.
func forgetRefusals(changes []*change) {
	for _, c := range changes {
		c.forgetRefusal()
	}
}

func forgetRefusalsOf(requests []Request) {
	for i := range requests {
		requests[i].forgetRefusal()
	}
}

func (r *Request) forgetRefusal() {
	if cache := r.Limiter.refusals; cache != nil {
		cache.Forget(r.Subject)
	}
}
