package engine

import (
	"context"

	"github.com/limiter/limiter/internal/store"
)

// A Usage is the reading of one limit, and what a reading leaves out.
type Usage struct {
	*Reading
	Total int64 // the units in use, also beyond the limit
	Reset int64 // the time until none is
}

// ReadUsage peeks at the limits of requests that have one hash tag. It asks the store itself:
// not the refusal cache, an allotment or the share. A Between that is over is no error.
//
// It keeps the readings in d, which must be zero or have been cleared. The result is good until d is cleared again.
func ReadUsage(ctx context.Context, requests []Request, d *Decision) ([]Usage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := d.takeSpareStep()
	s.init(&query{op: store.Peek, requests: requests}, firstIndexes(len(requests)))
	within := timeoutOf(requests)
	s.store = within.limiter.Backend.store.Behind
	if err := s.buildForUsage(ctx); err != nil {
		return nil, err
	}
	if err := s.apply(ctx, &within, s.buildForUsage); err != nil {
		return nil, err
	}

	d.Readings = s.appendReadings(d.Readings)
	own, wide := d.Readings[:len(d.Readings)/2], d.Readings[len(d.Readings)/2:]
	usage := make([]Usage, len(own))
	for i := range usage {
		usage[i] = usageOf(&own[i], &wide[i], s.out.Now)
	}
	d.keepSpareStep(s)
	return usage, nil
}

// wideLimit is above every limit, and is the most that the Lua can count exactly.
const wideLimit = 1e15

// buildForUsage is build, with a second, wide check on each counter. A reading stops at
// its limit, so the wide one shows any debt. It costs all of that limit, so its wait is
// the time until nothing is in use.
func (s *step) buildForUsage(ctx context.Context) error {
	if err := s.build(ctx); err != nil {
		return err
	}
	wide := make([]store.Limit, len(s.tx.Checks))
	for i, check := range s.tx.Checks {
		wide[i] = *check.Limit
		wide[i].N = wideLimit
		check.Limit, check.Cost = &wide[i], wideLimit
		s.tx.Checks = append(s.tx.Checks, check)
	}
	return nil
}

// usageOf joins a limit's own reading and its wide one, at the store's time. It may correct the own reading.
func usageOf(own, wide *Reading, now int64) Usage {
	u := Usage{Reading: own, Total: wide.Used, Reset: wide.Wait}
	if own.Limit.Kind != store.Between {
		return u
	}
	untilEnd := own.Limit.Start + own.Limit.Span - now
	switch {
	case untilEnd <= 0: // it is over, so nothing remains
		own.Used = own.Limit.N
		u.Reset = 0
	case u.Total == 0:
		u.Reset = untilEnd
	default:
		u.Reset = min(u.Reset, untilEnd)
	}
	return u
}
