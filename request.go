package limiter

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/engine"
)

// A Request is one limiter's part in a decision of several, such as [AllowAll]
// or [Codes.Issue]. Make one with [Limiter.For]; the zero value is an error.
type Request struct {
	limiter *Limiter
	subject string
	cost    int
}

// For returns a request for the subject that costs 1.
func (l *Limiter) For(subject string) Request { return Request{l, subject, 1} }

// Cost returns a copy of the request that costs n.
func (r Request) Cost(n int) Request { return Request{r.limiter, r.subject, n} }

// A call is one operation: its valid requests, and what it tells its observers.
type call struct {
	requests []engine.Request
	report   report
}

// newCall returns a call whose Event.Op is op.
func newCall(op string) *call { return &call{report: report{op: op}} }

// A decisionCall is a call, and the engine's decision on it.
type decisionCall struct {
	call
	decision engine.Decision
}

// spareCalls keeps the buffers of a decision for the next one.
var spareCalls = sync.Pool{New: func() any { return new(decisionCall) }}

func newDecisionCall(op string) *decisionCall {
	c := spareCalls.Get().(*decisionCall)
	c.report.op = op
	return c
}

// finish tells the observers, and recycles the call. For a degraded result they get its cause.
func (c *decisionCall) finish(ctx context.Context, res *Result, err error) {
	c.report.send(ctx, res, cmp.Or(err, c.decision.Outage))
	c.recycle()
}

func (c *decisionCall) recycle() {
	clear(c.requests)
	c.requests = c.requests[:0]
	clear(c.report.observers)
	c.report = report{observers: c.report.observers[:0]}
	c.decision.Clear()
	spareCalls.Put(c)
}

// A costCheck returns an error for a cost that an operation does not take.
type costCheck func(cost int) error

func positiveCost(cost int) error { return bounds.CheckAmount("the cost", cost, bounds.MaxAmount) }

func positiveOrZeroCost(cost int) error {
	if cost == 0 {
		return nil
	}
	return positiveCost(cost)
}

// validate normalises up to 16 requests, and adds them to the call. It goes on
// after an error, so that every observer is told of it.
func (c *call) validate(ctx context.Context, reqs []Request, checkCost costCheck) error {
	if ctx == nil {
		return errNilContext
	}
	if len(reqs) > bounds.MaxRequests {
		return errRequestCount(len(reqs))
	}
	var firstErr error
	for _, r := range reqs {
		err := c.addRequest(r, checkCost)
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

// validateDecision is validate for 1 to 16 requests, whose costs are above zero.
func (c *call) validateDecision(ctx context.Context, reqs []Request) error {
	if ctx != nil && len(reqs) == 0 {
		return errRequestCount(0)
	}
	return c.validate(ctx, reqs, positiveCost)
}

func errRequestCount(n int) error {
	return fmt.Errorf("%w: a decision takes 1 to %d requests, not %d", ErrInvalid, bounds.MaxRequests, n)
}

func (c *call) addRequest(r Request, checkCost costCheck) error {
	l := r.limiter
	if l == nil || l.engine == nil {
		return fmt.Errorf("%w: a request must come from a limiter made by New", ErrInvalid)
	}
	c.report.start(l)
	subject, err := l.clean(r.subject)
	c.report.add(&l.setup, subject)
	if err != nil {
		return err
	}
	if err := c.checkPool(&l.setup); err != nil {
		return err
	}
	if err := checkCost(r.cost); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	stored, err := l.stored(subject)
	if err != nil {
		return err
	}
	request := engine.Request{Limiter: l.engine, Subject: subject, Stored: stored, Cost: int64(r.cost)}
	for i := range c.requests {
		if repeats(&request, &c.requests[i]) {
			return engine.RepeatError(l.engine)
		}
	}
	c.requests = append(c.requests, request)
	return nil
}

// checkPool returns an error unless s is on the pool of the earlier requests.
func (c *call) checkPool(s *setup) error {
	if len(c.requests) == 0 {
		return nil
	}
	if first := c.requests[0].Limiter; first.Backend != s.backend {
		return fmt.Errorf("%w: limiters %q and %q are not on one pool", ErrInvalid, first.Name, s.name)
	}
	return nil
}

// repeats reports whether two requests cannot be in one call. Two limiters of one
// name can ask about one subject, but only at one cost: they share counters, which
// are charged once.
func repeats(r, earlier *engine.Request) bool {
	return r.SameKeys(earlier) && (r.Limiter == earlier.Limiter || r.Cost != earlier.Cost)
}
