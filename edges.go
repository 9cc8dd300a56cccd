package limiter

import (
	"context"
	"errors"
	"time"
)

// The start and end of a Between name its counter. If a rule moves them with the time that it
// is given, every call has a new counter, and nothing is limited. This file finds such a rule.
// It asks the rule again only if an edge looks as if it came from that time.

// edges are the start and the end that Between was given, in Unix nanoseconds.
type edges [2]int64

var errMovingEdge = errors.New("the start or end of its Between moves with now, so it would limit nothing; " +
	"use Window, or round the start down to the length of the span, as in now.Truncate(time.Hour)")

// checkEdges returns an error if the Between of a new answer moves.
func (r *changingRule) checkEdges(ctx context.Context, subject string, a *answer) error {
	previous := r.latestBetween.Load()
	switch {
	case previous != nil && previous.provedFixed && previous.given.edges == a.given.edges:
		a.provedFixed = true
	case a.hasNanosecondsOfNow() || a.keptPaceWith(previous):
		if r.moves(ctx, subject, a) {
			return errMovingEdge
		}
		a.provedFixed = true
	}
	r.latestBetween.Store(a)
	return nil
}

// moves asks the rule about a later time, and reports whether an edge has followed it.
func (r *changingRule) moves(ctx context.Context, subject string, a *answer) bool {
	step := a.stepWithinSpan()
	if step == 0 {
		return false
	}
	later, err := r.rule.Limit(ctx, subject, a.askedAt.Add(step))
	if err != nil || later.kind != between || !a.given.edges.movedTo(later.edges, step) {
		return false
	}
	// A rule that stores its first now may read it back rounded, but then it keeps to that.
	again, err := r.rule.Limit(ctx, subject, a.askedAt)
	return err == nil && again.edges != later.edges
}

// hasNanosecondsOfNow reports whether an edge has the same fraction of a millisecond as the
// time that the rule got. A fake clock, and Redis's, have no such fraction.
func (a *answer) hasNanosecondsOfNow() bool {
	const ms = int64(time.Millisecond)
	fraction := a.askedAt.UnixNano() % ms
	return fraction != 0 && (a.given.edges[0]%ms == fraction || a.given.edges[1]%ms == fraction)
}

// keptPaceWith reports whether an edge has moved as far as the time has since an earlier
// answer. If it has moved at all, the rule may have rounded it to a second.
func (a *answer) keptPaceWith(earlier *answer) bool {
	if earlier == nil {
		return false
	}
	elapsed := time.Duration(a.askedAt.UnixNano() - earlier.askedAt.UnixNano())
	for i, edge := range a.given.edges {
		moved := time.Duration(edge - earlier.given.edges[i])
		if moved == elapsed || (moved != 0 && (moved-elapsed).Abs() < time.Second) {
			return true
		}
	}
	return false
}

// stepWithinSpan returns how much later a time the rule can be asked about. That time must
// not pass the end, where a rule with fixed edges gives its next span.
func (a *answer) stepWithinSpan() time.Duration {
	left := time.Duration(a.given.edges[1] - a.askedAt.UnixNano())
	if left <= 0 {
		return time.Second
	}
	return min(time.Second, left/2).Truncate(time.Millisecond)
}

// movedTo reports whether an edge has moved on by the step, or by less. A longer jump is another span.
func (e edges) movedTo(later edges, step time.Duration) bool {
	for i := range e {
		if moved := time.Duration(later[i] - e[i]); moved > 0 && moved <= step {
			return true
		}
	}
	return false
}
