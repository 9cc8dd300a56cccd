package limiter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// maxAsks is how often the rules are asked in pursuit of Redis's clock.
const maxAsks = 5

// ask puts the parts to their rules and the answers to Redis, in one atomic
// step, and fills in their statuses. While Redis's clock is outside a Between
// nothing is done, and it asks again with that clock.
func (d *decision) ask(ctx context.Context, op ledger.Op, parts []part, code *ledger.Code) error {
	now := d.asked
	var room [4]ledger.Entry
	for asked := range maxAsks {
		entries := room[:0]
		for i := range parts {
			var err error
			if entries, err = parts[i].resolve(ctx, entries, now, asked > 0); err != nil {
				return err
			}
		}
		if len(entries) == 0 && code == nil {
			return nil
		}

		// A cost that is too high needs no Redis, unless the limit came from a
		// rule that may answer otherwise on Redis's time.
		certain, never := tooCostly(op, parts, entries)
		if certain {
			return never
		}
		sentOp, sentCode := op, code
		if never != nil {
			sentOp, sentCode = ledger.Peek, nil
		}

		outcome, err := d.lead.ledger.Run(ctx, sentOp, entries, sentCode)
		switch {
		case err == nil && outcome.Stale():
			now = time.UnixMilli(outcome.Now())
			continue
		case never != nil && ctx.Err() == nil && !errors.Is(err, ledger.ErrSpread):
			return never
		case err != nil || !op.Decides():
			return explain(ctx, err)
		}
		d.outcomes = append(d.outcomes, outcome)
		return read(parts, entries, &outcome)
	}
	return errors.New("limiter: a rule's Between keeps missing Redis's clock; its edges must not drift with now")
}

// statuses visits the status of each entry, in the order that resolve made them.
func statuses(parts []part) iter.Seq2[int, *Status] {
	return func(yield func(int, *Status) bool) {
		entry := 0
		for i := range parts {
			for k := range parts[i].rules {
				if !yield(entry, &parts[i].rules[k]) {
					return
				}
				entry++
			}
		}
	}
}

// tooCostly returns ErrNever if a cost is above an enforced limit, and whether
// that is so whatever the time.
func tooCostly(op ledger.Op, parts []part, entries []ledger.Entry) (certain bool, err error) {
	for i, s := range statuses(parts) {
		if e := &entries[i]; e.Cost > e.N && !e.Shadow && op.Decides() && !certain {
			certain = !e.Provisional
			err = fmt.Errorf("%w: the cost, %d, is above the %d of rule %q of %q", ErrNever, e.Cost, e.N, s.Rule, s.Limiter)
		}
	}
	return certain, err
}

// read completes the parts' statuses from Redis's answer.
func read(parts []part, entries []ledger.Entry, outcome *ledger.Outcome) error {
	for i, s := range statuses(parts) {
		e, reading := &entries[i], outcome.Reading(i)
		if e.Late && !e.Shadow && outcome.Now() >= e.Start+e.Span {
			return fmt.Errorf("%w: rule %q of %q is over", ErrNever, s.Rule, s.Limiter)
		}
		s.Remaining, s.RetryAfter, s.RefillAfter = int(e.N-reading.Used), reading.Wait, reading.Refill
	}
	// The pause after a code's refund is no rule of the importer's, and shows
	// only when it refuses.
	if last := &parts[len(parts)-1]; last.limiter.role == ledger.Hold && last.rules[0].RetryAfter == 0 {
		last.rules = nil
	}
	return nil
}
