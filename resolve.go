package limiter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// A ruling is a rule's answer in the ledger's terms. Unlimited has no Kind.
type ruling struct {
	ledger.Limit
	name   string
	fixed  bool // the rule is a Limit, so every subject gets this answer
	pinned bool // and it gets it at any time
}

func (r *ruling) holds(now int64) bool { return r.pinned || r.Start <= now && now < r.Start+r.Span }

var ledgerKinds = map[kind]ledger.Kind{
	window: ledger.Window, cooldown: ledger.Cooldown, between: ledger.Between, sliding: ledger.Sliding, bucket: ledger.Bucket,
}

// consult asks rule i, and keeps an answer that other calls can use.
func (l *Limiter) consult(ctx context.Context, i int, subject string, now time.Time, r *ruling) error {
	given, err := l.policy[i].Limit(ctx, subject, now)
	limit := given
	if err == nil {
		limit, err = given.at(now)
	}
	if err != nil {
		return fmt.Errorf("limiter: rule %d of %q: %w", i+1, l.name, err)
	}
	_, fixed := l.policy[i].(Limit)
	*r = ruling{
		Limit: ledger.Limit{Kind: ledgerKinds[limit.kind], N: limit.n, Rate: limit.rate, Span: limit.span, Start: limit.start, Shadow: limit.shadow},
		name:  limit.label(), fixed: fixed, pinned: fixed && limit.kind == given.kind,
	}
	if fixed {
		kept := *r
		l.rulings[i].Store(&kept)
	}
	return nil
}

// resolve appends an entry for each of the part's limits, and starts its
// status. With onRedisTime, now came from Redis.
func (p *part) resolve(ctx context.Context, entries []ledger.Entry, now time.Time, onRedisTime bool) ([]ledger.Entry, error) {
	l, ms := p.limiter, now.UnixMilli()
	p.rules = slices.Grow(p.rules[:0], len(l.policy))
	var fresh ruling
	for i := range l.policy {
		r := l.rulings[i].Load()
		if r == nil || !r.holds(ms) {
			r = &fresh
			if err := l.consult(ctx, i, p.subject, now, r); err != nil {
				return nil, err
			}
		}
		if r.Kind == 0 {
			continue
		}

		entries = append(entries, ledger.Entry{Limit: r.Limit, Scope: l.scope, Subject: p.subject, Role: l.role, Cost: int64(p.cost)})
		switch e := &entries[len(entries)-1]; r.Kind {
		case ledger.Cooldown:
			e.Cost = 1
		case ledger.Between:
			// A rule that has seen Redis's time and still names another span means it.
			e.Early = r.pinned || onRedisTime && ms < e.Start
			e.Late = r.pinned || onRedisTime && ms >= e.Start+e.Span
			e.Provisional = !r.fixed && !onRedisTime
		}
		p.rules = append(p.rules, Status{
			Limiter: l.name, Rule: r.name, Limit: int(r.N), Period: time.Duration(r.Span) * time.Millisecond, Shadow: r.Shadow,
		})
	}
	return entries, nil
}
