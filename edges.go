package limiter

import (
	"context"
	"errors"
	"time"
)

// The start and end of a Between name its counter. If a rule moves them with the time that it
// is given, every call has a new counter, and nothing is limited. This file finds such a rule.
// It asks the rule a second time only if an edge looks as if it came from that time.

// edges are the start and the end that Between was given, in Unix nanoseconds.
type edges [2]int64

var errMovingEdge = errors.New("the start or end of its Between moves with now, so it would limit nothing; " +
	"round them to fixed times, as time.Time.Truncate does, or use Window")

// checkEdges returns an error if the Between of an answer moves. The previous answer may be nil.
func (r *changingRule) checkEdges(ctx context.Context, subject string, a, previous *answer) error {
	if !a.hasNanosecondsOfNow() && !a.keptPaceWith(previous) {
		return nil
	}
	a.askedAgain = true
	step := a.stepWithinSpan()
	if step == 0 {
		return nil
	}
	later, err := r.rule.Limit(ctx, subject, a.askedAt.Add(step))
	if err == nil && later.kind == between && a.given.edges.movedTo(later.edges, step) {
		return errMovingEdge
	}
	return nil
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
	if earlier == nil || earlier.given.kind != between {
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
