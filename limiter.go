// Package limiter enforces rate limits and verification codes on Redis.
//
// Start with [New], [Daily], [Cooldown] and [Limiter.Allow]. This is "10 a day and
// 1 a minute" for each phone number, on any redigo pool:
//
//	sms, err := limiter.New(pool, "sms", limiter.Policy{
//		limiter.Daily(10, shanghai),
//		limiter.Cooldown(time.Minute),
//	})
//	...
//	res, err := sms.Allow(ctx, "+8613512345678") // send only if res.Allowed
//
// For one-time codes, use [NewCodes], [Codes.Issue] and [Codes.Verify]. Pass
// sms.For(number) to Issue, and codes count against the same 10 a day.
//
// A subject is whoever is limited: a phone number, an IP address, an account. A
// [Limit] is an amount and an algorithm, such as a fixed window ([Window]) or a
// token bucket ([Bucket]). A [Rule] says which limit applies to a subject, and a
// Limit is the simplest rule. A [Policy] is a list of rules. A [Limiter] applies
// a policy, and charges each admitted call its cost. [AllowAll] joins several
// limiters in one decision.
//
// The package promises:
//
//  1. All or nothing. One script checks every rule, then charges every rule or
//     none. A refusal costs no quota.
//  2. Exact. However many goroutines and processes ask, a limit of N admits N.
//  3. Redis keeps the time. Hosts whose clocks disagree get the same answers.
//  4. RetryAfter is exact. With nobody else asking, the same call is refused
//     1 ms earlier and admitted then, unless a rule's answer has changed, its
//     [Between] has ended, or a [Concurrent] slot was released or renewed.
//  5. Every key expires. A counter found without a TTL counts as expired.
//     A key of another type is an error for that subject alone.
//  6. Never charged twice. A decision is resent only when Redis certainly did not
//     run it. An admission that was cancelled or timed out is refunded, unless its
//     reply is lost or comes over half a second after the timeout.
//  7. Refunds never create quota. A subject never has more than it would have
//     had if the refunded units had never been charged, except that a [Window]
//     keeps its start, and so can end sooner. docs/refunds.md has two rare exceptions.
//  8. Errors fail closed. With an error, Allowed is false.
//  9. Settlements are delivered. [Result.Settle], [Result.Refund] and the release of
//     a slot are applied exactly once. After a failure they are repeated in the
//     background for up to an hour, and [Flush] waits for them at shutdown.
//
// They hold for as long as Redis keeps its data: a failover, a restart or an
// eviction can forget charges. [WithPrefetch] gives up some of 2 and 4 for speed.
package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/hooks"
	"github.com/limiter/limiter/internal/store"
)

// A Limiter applies one policy to any number of subjects. A subject is any
// string of 1 to 512 bytes. The state is all in Redis, so limiters with one
// name and prefix share their counters across processes.
//
// A Limiter is safe for concurrent use. Concurrent calls, from all the limiters
// on a pool, share round trips. Make it once, with [New], and keep it. There is
// nothing to close.
//
// A refusal is a [Result], not an error. A method's error is the context's, or
// a rule's, or matches [ErrInvalid], [ErrNever] or [ErrUnavailable], or says
// that one of the subject's keys holds data that this package did not write.
type Limiter struct {
	setup
	engine *engine.Limiter
}

// New returns a limiter for policy. The name is part of every key: 1 to 64
// ASCII letters, digits and "_.-". New does no I/O and calls no rule.
func New(pool Pool, name string, policy Policy, opts ...Option) (*Limiter, error) {
	l, err := newLimiter(pool, name, policy, opts)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	return l, nil
}

func newLimiter(pool Pool, name string, policy Policy, opts []Option) (*Limiter, error) {
	s, err := newSetup(pool, name, opts)
	if err != nil {
		return nil, err
	}
	if err := policy.validate(); err != nil {
		return nil, err
	}
	if s.fixedCodes != nil {
		return nil, errors.New("WithFixedCodes is only for NewCodes")
	}
	config := s.engineConfig(policy, "", store.PayOnAdmission)
	config.FailOpen, config.Replicas = s.failOpen, s.replicas
	config.CacheSize = s.cacheSize
	config.Prefetch = s.prefetch
	config.OnLostRefund = s.onLostRefund()
	return &Limiter{s, engine.NewLimiter(config)}, nil
}

// Allow is [Limiter.AllowN] with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, subject string) (res Result, err error) {
	err = decide(ctx, "allow", engine.Allow, &res, l.For(subject))
	return res, err
}

// AllowN charges n units, from 1 to 10^12, to every rule if they all have room
// for them, and otherwise charges nothing. If n is more than an enforced rule
// could ever admit, the error is [ErrNever].
func (l *Limiter) AllowN(ctx context.Context, subject string, n int) (res Result, err error) {
	err = decide(ctx, "allow", engine.Allow, &res, l.For(subject).Cost(n))
	return res, err
}

// AllowAll charges all of the requests or none, in one round trip. It takes 1
// to 16 requests, from limiters on one pool, with each limiter and subject once.
// The shortest timeout applies, and every observer is called. In an outage it
// fails unless every limiter has [WithFailOpen] or [WithFallback].
//
// On a Cluster or behind a sharding proxy it charges the requests in order, and
// refunds them if a later one refuses. So put the one most likely to refuse first.
// Requests with one shard key ([WithShardKey]) are still charged together.
func AllowAll(ctx context.Context, reqs ...Request) (res Result, err error) {
	err = decide(ctx, "allow", engine.Allow, &res, reqs...)
	return res, err
}

// Peek reports whether [Limiter.Allow] would admit the subject, and writes nothing.
//
// It is for display. "Peek, work, then charge" admits any number of parallel
// callers. To count only failures, such as wrong passwords, call Allow, do the
// work, and call [Result.Refund] on success.
func (l *Limiter) Peek(ctx context.Context, subject string) (res Result, err error) {
	return PeekAll(ctx, l.For(subject))
}

// PeekAll answers as [AllowAll] would, and writes nothing. Like [Limiter.Peek], it is for display.
func PeekAll(ctx context.Context, reqs ...Request) (res Result, err error) {
	err = decide(ctx, "peek", engine.Peek, &res, reqs...)
	return res, err
}

// Wait is [Limiter.WaitN] with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, subject string) (Result, error) {
	return WaitAll(ctx, l.For(subject))
}

// WaitN is [WaitAll] for one request that costs n.
func (l *Limiter) WaitN(ctx context.Context, subject string, n int) (Result, error) {
	return WaitAll(ctx, l.For(subject).Cost(n))
}

// WaitAll is [AllowAll], repeated until it admits: the error is nil only on
// admission. When the wait would pass ctx's deadline, it gives up at once with
// the refusal and an error that matches [context.DeadlineExceeded].
//
// In one process, the waiters for the same limiters and subjects are served in
// order of arrival. There is no order among processes, so give ctx a deadline.
// Waiters reach the rate of a [Bucket], even with a burst of 1.
// docs/rules.md has the details.
func WaitAll(ctx context.Context, reqs ...Request) (res Result, err error) {
	err = decide(ctx, "wait", engine.Wait, &res, reqs...)
	return res, err
}

func init() {
	hooks.WaitAtMost = func(ctx context.Context, patience time.Duration, reqs any) (any, error) {
		wait := func(ctx context.Context, requests []engine.Request, d *engine.Decision) error {
			return engine.WaitAtMost(ctx, patience, requests, d)
		}
		var res Result
		err := decide(ctx, "wait", wait, &res, reqs.([]Request)...)
		return res, err
	}
}

// A decider is [engine.Allow], [engine.Peek] or [engine.Wait].
type decider func(context.Context, []engine.Request, *engine.Decision) error

// decide makes a decision: it validates the requests, asks the engine, fills in
// the result, and tells the observers.
//
// Every caller keeps its stack while it waits for Redis. So the Result goes by
// pointer, and the functions that are on that stack are small.
func decide(ctx context.Context, op string, ask decider, res *Result, reqs ...Request) error {
	c := newDecisionCall(op)
	err := c.validateDecision(ctx, reqs)
	if err == nil {
		err = ask(ctx, c.requests, &c.decision)
	}
	c.fillIn(res)
	c.finish(ctx, res, err)
	return err
}

// Charge records a cost that is known only after the work. It never refuses:
// it may go beyond the limit, and the debt refuses later calls until it expires.
// A cost of 0 does nothing, and a [Between] outside its span records nothing.
//
// Charge runs even if ctx has ended. One that fails may have run, and is not
// repeated. For an exact bill, reserve an estimate and use [Result.Settle].
func (l *Limiter) Charge(ctx context.Context, subject string, n int) error {
	return update(ctx, "charge", engine.Charge, l.For(subject).Cost(n))
}

// Reset clears the subject's counters for the limits that apply now. The refund of an
// earlier charge, in any process, then credits nothing. A block stays: see [Limiter.Unblock].
func (l *Limiter) Reset(ctx context.Context, subject string) error {
	return update(ctx, "reset", engine.Reset, l.For(subject))
}

// Block refuses the subject for d, up to 400 days. It keeps the later of two ends
// and never adds them, so many workers can report the same Retry-After. A d of 0
// changes nothing. Block runs even if ctx has ended.
//
// One of the rules must give a [Blocklist] for the subject, or the error is [ErrInvalid].
func (l *Limiter) Block(ctx context.Context, subject string, d time.Duration) error {
	block := func(ctx context.Context, r engine.Request) error {
		if d != 0 {
			if err := bounds.CheckDuration("a block", d); err != nil {
				return fmt.Errorf("%w: %w", ErrInvalid, err)
			}
		}
		return engine.Block(ctx, r, store.Span(d))
	}
	return update(ctx, "block", block, l.For(subject))
}

// Unblock ends the subject's block, and leaves its counters alone. Like
// [Limiter.Block], it needs a [Blocklist].
func (l *Limiter) Unblock(ctx context.Context, subject string) error {
	return update(ctx, "unblock", engine.Unblock, l.For(subject))
}

// An updater is one of the engine's updates, such as [engine.Charge].
type updater func(context.Context, engine.Request) error

// update makes an update: it validates the request, calls the engine, and tells the observer.
func update(ctx context.Context, op string, apply updater, r Request) error {
	c := newCall(op)
	err := c.validate(ctx, []Request{r}, positiveOrZeroCost)
	if err == nil {
		err = apply(ctx, c.requests[0])
	}
	c.report.send(ctx, &Result{}, err)
	return err
}
