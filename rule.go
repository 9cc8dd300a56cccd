package limiter

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/store"
)

// A Policy is 1 to 16 rules, all of which must admit a call.
//
// A counter is identified by prefix, limiter name, subject, algorithm and span,
// never by a rule's number, name or position. Changing a number or the order
// keeps what was used; changing a span or zone starts from zero. Limits that land
// on one counter are each checked, and it is charged once.
type Policy []Rule

// A Rule says which limit applies to a subject at a moment, and Redis enforces
// that atomically with the rest of the policy. Its error is returned wrapped, and
// is never an outage. Its panic reaches the goroutine that called the limiter or,
// in a settlement that is repeated in the background, counts as an error.
//
// The subject is normalised. The time is this host's. If Redis's clock is outside
// a [Between], it is Redis's. A Rule may be asked several times in one call, about
// different times. So it must have no side effects, and be safe for concurrent use.
type Rule interface {
	Limit(ctx context.Context, subject string, now time.Time) (Limit, error)
}

// RuleFunc makes a [Rule] of a function.
type RuleFunc func(ctx context.Context, subject string, now time.Time) (Limit, error)

// Limit calls f.
func (f RuleFunc) Limit(ctx context.Context, subject string, now time.Time) (Limit, error) {
	return f(ctx, subject, now)
}

// A Limit is an amount and a way of counting it, and is a [Rule] that returns
// itself. Amounts run from 1 to 10^12. Durations run from 1 ms to 400 days and
// are rounded up to whole milliseconds. A span includes its start and excludes
// its end.
//
// A Limit out of range, like the zero Limit, is an error from [New], or from
// the call in which a rule returns it.
type Limit struct {
	kind   kind
	name   string
	n      int64 // the most that may be in use
	rate   int64 // a bucket's refill in each span
	span   int64 // milliseconds
	start  int64 // Unix milliseconds
	edges  edges
	zone   *time.Location
	waits  store.Waits
	shadow bool
	quiet  bool // in a result only while it refuses
	err    error
}

// A kind is the constructor that made a Limit, and its default name.
type kind string

const (
	window     kind = "window"
	cooldown   kind = "cooldown"
	daily      kind = "daily"
	monthly    kind = "monthly"
	between    kind = "between"
	sliding    kind = "sliding"
	bucket     kind = "bucket"
	concurrent kind = "concurrent"
	backoff    kind = "backoff"
	blocklist  kind = "blocked"
	unlimited  kind = "unlimited"
)

var storeKinds = map[kind]store.Kind{
	window: store.Window, cooldown: store.Cooldown, between: store.Between, sliding: store.Sliding,
	bucket: store.Bucket, concurrent: store.Slots, backoff: store.Backoff, blocklist: store.Block,
}

// Limit returns l, and what is wrong with it, if anything.
func (l Limit) Limit(context.Context, string, time.Time) (Limit, error) { return l, l.validate() }

// Named returns l with another name in results: 1 to 64 ASCII letters, digits
// and "_.-". The name is not part of the key, and need not be unique.
func (l Limit) Named(name string) Limit {
	if !bounds.IsName(name) {
		return l.checked(fmt.Errorf("a rule's name must be %s", bounds.NameSyntax))
	}
	l.name = name
	return l
}

// Shadow returns l as a dry run. Its [Status] has the wait that it would impose
// (its Period, where no wait would help), but it never refuses or causes
// [ErrNever]. It has its own counter, which is charged when it and the decision
// both admit. So the same limit without Shadow starts from zero.
func (l Limit) Shadow() Limit {
	l.shadow = true
	return l
}

// checked returns l with the first of the errors that is not nil, unless l has one already.
func (l Limit) checked(errs ...error) Limit {
	for _, err := range errs {
		if l.err == nil {
			l.err = err
		}
	}
	return l
}

func (l *Limit) label() string {
	if l.name != "" {
		return l.name
	}
	return string(l.kind)
}

func (l *Limit) validate() error {
	switch {
	case l.kind == "":
		return errors.New("the zero Limit is not a limit; use Unlimited for none")
	case l.err != nil:
		return fmt.Errorf("%s: %w", l.label(), l.err)
	}
	return nil
}

// repeats reports whether two limits are of one kind and span.
func (l *Limit) repeats(other *Limit) bool {
	switch {
	case l.kind != other.kind || l.shadow != other.shadow || l.kind == unlimited:
		return false
	case l.kind == concurrent: // its counter does not depend on the lease
		return true
	case l.followsCalendar():
		return sameZone(l.zone, other.zone)
	}
	return l.span == other.span && l.start == other.start
}

func (p Policy) validate() error {
	if len(p) == 0 || len(p) > bounds.MaxRules {
		return fmt.Errorf("a policy must have 1 to %d rules, not %d", bounds.MaxRules, len(p))
	}
	for i, rule := range p {
		if bounds.IsNil(rule) {
			return fmt.Errorf("rule %d is nil", i+1)
		}
		limit, ok := rule.(Limit)
		if !ok {
			continue
		}
		if err := limit.validate(); err != nil {
			return fmt.Errorf("rule %d: %w", i+1, err)
		}
		for k, earlier := range p[:i] {
			if other, ok := earlier.(Limit); ok && limit.repeats(&other) {
				return fmt.Errorf("rule %d (%s) and rule %d (%s) are of one kind and span; keep the tighter",
					k+1, other.label(), i+1, limit.label())
			}
		}
	}
	return nil
}

// forEngine returns the rules of a valid policy in the engine's terms.
func (p Policy) forEngine(keys keyspace) []engine.Rule {
	rules := make([]engine.Rule, len(p))
	for i, rule := range p {
		switch limit, isLimit := rule.(Limit); {
		case !isLimit:
			rules[i] = &changingRule{rule: rule, source: engine.Custom, keys: keys}
		case limit.followsCalendar():
			rules[i] = &changingRule{rule: rule, source: engine.Calendar, keys: keys}
		default:
			rules[i] = constantRule{limit.forEngine(keys, engine.Constant)}
		}
	}
	return rules
}

// A keyspace is what the keys of one policy have in common.
type keyspace struct {
	scope     string // what the keys begin with
	namespace string // what the counters' names begin with; empty except for Codes
}

// forEngine returns a valid limit that follows no calendar in the engine's terms. Unlimited is nil.
func (l *Limit) forEngine(keys keyspace, source engine.Source) *engine.Limit {
	if l.kind == unlimited {
		return nil
	}
	shape := store.Shape{Kind: storeKinds[l.kind], N: l.n, Rate: l.rate, Span: l.span, Start: l.start, Waits: l.waits, Shadow: l.shadow}
	key := store.NewKey(keys.scope, keys.namespace+shape.Counter())
	return &engine.Limit{Limit: store.Limit{Key: key, Shape: shape, Name: l.label(), Quiet: l.quiet}, Source: source}
}

// A constantRule gives one limit to every subject, at any time.
type constantRule struct{ limit *engine.Limit }

func (r constantRule) Ask(context.Context, string, *engine.Clock) (*engine.Limit, error) {
	return r.limit, nil
}

// A changingRule is asked in every call. Most calls get the same answer as the
// one before, so it keeps the latest in the engine's terms.
type changingRule struct {
	rule   Rule
	source engine.Source
	keys   keyspace

	latest, latestBetween atomic.Pointer[answer]
}

// An answer is a limit as a rule gave it, and the same in the engine's terms.
type answer struct {
	given Limit
	limit *engine.Limit

	askedAt     time.Time
	provedFixed bool // see edges.go
}

func (r *changingRule) Ask(ctx context.Context, subject string, clock *engine.Clock) (*engine.Limit, error) {
	now := clock.Now()
	given, err := r.rule.Limit(ctx, subject, now)
	if err != nil {
		return nil, err
	}
	if latest := r.latest.Load(); latest != nil && latest.given == given && latest.holdsAt(now) {
		return latest.limit, nil
	}
	limit := given
	if limit.followsCalendar() && limit.err == nil {
		limit = given.at(now)
	}
	if err := limit.validate(); err != nil {
		return nil, err
	}
	fresh := &answer{given: given, limit: limit.forEngine(r.keys, r.source), askedAt: now}
	if given.kind == between {
		if err := r.checkEdges(ctx, subject, fresh); err != nil {
			return nil, err
		}
	}
	r.latest.Store(fresh)
	return fresh.limit, nil
}

// holdsAt reports whether the answer can be used again, if the rule repeats it at t.
func (a *answer) holdsAt(t time.Time) bool {
	switch {
	case a.given.followsCalendar():
		return a.limit.Start <= t.UnixMilli() && t.UnixMilli() < a.limit.Start+a.limit.Span
	case a.given.kind == between: // on a clock that stands still, a moving one is repeated too
		return a.provedFixed || !t.Equal(a.askedAt)
	}
	return true
}
