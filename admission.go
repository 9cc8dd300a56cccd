package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/engine"
)

// An admission is what a result keeps of a call that was charged.
type admission struct {
	engine.Admission
	observers []observer
	oneRule   [1]Status // room for the usual Result.Rules, so that it needs no other allocation
}

func (c *decisionCall) newAdmission() *admission {
	a := new(admission)
	a.Init(c.requests, &c.decision)
	a.observers = append(a.observers, c.report.observers...)
	return a
}

var errDecoded = fmt.Errorf("%w: a Result or Code that was decoded, as from JSON, has lost its charge; "+
	"refund or settle it in the process that got it", ErrInvalid)

// checkNotDecoded returns an error for a result with no admission, if it once had one.
func (r *Result) checkNotDecoded() error {
	if r.Allowed && len(r.Rules) > 0 && !r.nothingToUndo {
		return errDecoded
	}
	return nil
}

// Refund undoes the admission, for work that was not done, and frees any [Concurrent]
// slots. It never creates quota: it credits neither a later window nor a counter that
// was reset since. docs/refunds.md has each rule's refund.
//
// It is delivered as [Result.Settle] is, and has the same errors. After Settle it does
// nothing, so it can be deferred. It also does nothing for a refusal or a Peek.
func (r Result) Refund(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	if r.admission == nil {
		return r.checkNotDecoded()
	}
	return r.admission.refund(ctx, r.admission.Refund)
}

// refund makes one of the engine's refunds.
func (a *admission) refund(ctx context.Context, giveBack func(context.Context, engine.LossFunc) (sent bool, err error)) error {
	ctx = context.WithoutCancel(ctx)
	report := startReport("refund", a.observers)
	sent, err := giveBack(ctx, report.onLoss(ctx))
	if sent {
		report.send(ctx, &Result{}, err)
	}
	return err
}

// Settle replaces what the named requests were charged with their real cost, which may be
// 0. Give them all to one call. A lower cost is given back as by [Result.Refund], and a
// higher one is added as by [Limiter.Charge]. Rules that ignore the cost are untouched.
//
// It is applied exactly once, even if ctx has ended. After [ErrUnavailable] the pool
// repeats it in the background, so call [Flush] before the process exits. Calling Settle
// again with the same costs is safe. [ErrNever] says that the pool has given up.
//
// The error is [ErrInvalid] for a request that was not in the decision, after another
// settlement or a refund, and on a result that was decoded, as from JSON. For a refusal,
// a Peek or a call that failed open, Settle does nothing.
func (r Result) Settle(ctx context.Context, actual ...Request) error {
	switch {
	case ctx == nil:
		return errNilContext
	case r.admission == nil:
		return r.checkNotDecoded()
	case r.onlySlots:
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	c := newCall("settle")
	var sent bool
	err := c.validate(ctx, actual, positiveOrZeroCost)
	if err == nil {
		sent, err = r.admission.Settle(ctx, c.requests, c.report.onLoss(ctx))
	}
	if sent || errors.Is(err, ErrInvalid) {
		c.report.send(ctx, &Result{}, err)
	}
	return err
}

// Hold renews the result's [Concurrent] slots while the work runs, and release frees
// them. It gives nothing else back. With no slots it does nothing. Always call release:
//
//	release := res.Hold(ctx)
//	defer release()
//
// When ctx ends, the slots stay until release or the end of their lease. With several
// holds, the last release frees them. [Result.Refund] ends a hold, and [Result.Settle]
// does not. Release waits for one timeout at most. A renewal or release that fails is
// repeated, and the observer hears of its first failure.
func (r Result) Hold(ctx context.Context) (release func()) {
	a := r.admission
	if a == nil || !a.HasSlots() {
		return func() {}
	}
	if ctx == nil {
		ctx = context.Background()
	}
	return a.Hold(ctx, func(began time.Time, err error) {
		failure := report{"hold", began, a.observers}
		failure.send(context.WithoutCancel(ctx), &Result{}, err)
	})
}
