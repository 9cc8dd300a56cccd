package limiter

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/engine"
)

// An Event tells an observer of one operation. It never holds a code.
type Event struct {
	Limiter string
	// Op is "allow", "wait", "peek", "usage", "charge", "reset", "block", "unblock",
	// "refund" or "settle". [Codes] adds "issue", "verify", "check" and "unlock". It is
	// "hold" when [Result.Hold] fails to renew or free a slot, but not for each repeat.
	Op string
	// Subject is normalised, and empty if it was unusable. It is often
	// personal data, and unbounded: keep it out of metric labels.
	Subject string
	// Result is zero unless the operation is a decision, other than Usage. For codes it says
	// only that the limits admitted the call, so a wrong guess is Allowed. Success is a nil Err.
	Result  Result
	Err     error // the cause, also for a degraded result
	Elapsed time.Duration
}

// An observer is a function from WithObserver, and the request that it hears of.
type observer struct {
	observe          func(context.Context, Event)
	limiter, subject string
}

// inOrder returns a function that calls two observers. The first may be nil.
func inOrder(first, second func(context.Context, Event)) func(context.Context, Event) {
	if first == nil {
		return second
	}
	return func(ctx context.Context, e Event) {
		first(ctx, e)
		second(ctx, e)
	}
}

// A report is what an operation tells its observers.
type report struct {
	op        string
	began     time.Time // zero if there are no observers
	observers []observer
}

// startReport starts the report of an operation that follows an admission.
func startReport(op string, observers []observer) report {
	if len(observers) == 0 {
		return report{}
	}
	return report{op, time.Now(), observers}
}

// add adds the observer of a Limiter or a Codes, if it has one.
func (r *report) add(s *setup, subject string) {
	if s.observe != nil {
		r.observers = append(r.observers, observer{s.observe, s.name, subject})
	}
}

// start starts the clock for Event.Elapsed, if the limiter has an observer.
func (r *report) start(l *Limiter) {
	if l.observe != nil && r.began.IsZero() {
		r.began = time.Now()
	}
}

// send calls the observers.
func (r *report) send(ctx context.Context, res *Result, err error) {
	for _, o := range r.observers {
		o.observe(ctx, Event{Limiter: o.limiter, Op: r.op, Subject: o.subject, Result: *res, Err: err, Elapsed: time.Since(r.began)})
	}
}

// onLoss returns the function that tells the observers, later, that the operation has been
// given up. It is nil if there are none.
func (r report) onLoss(ctx context.Context) engine.LossFunc {
	if len(r.observers) == 0 {
		return nil
	}
	r.observers = slices.Clone(r.observers)
	for i := range r.observers { // some web frameworks reuse the bytes of a request's strings
		r.observers[i].subject = strings.Clone(r.observers[i].subject)
	}
	return func(_ time.Time, err error) { r.send(ctx, &Result{}, err) }
}

// onLostRefund returns the [engine.Config.OnLostRefund] of a Limiter.
func (s *setup) onLostRefund() func(context.Context, string, time.Time, error) {
	observe, name := s.observe, s.name
	if observe == nil {
		return nil
	}
	return func(ctx context.Context, subject string, began time.Time, err error) {
		loss := report{"refund", began, []observer{{observe, name, subject}}}
		loss.send(ctx, &Result{}, err)
	}
}
