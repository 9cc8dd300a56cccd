// Package limiter enforces rate limits and verification codes on Redis.
//
// A [Policy] is a list of rules, such as "10 a day and 1 a minute". A [Limiter]
// applies it to subjects: phone numbers, addresses, accounts. [AllowAll] joins
// several limiters in one decision, and [Codes] adds one-time codes.
//
// The package promises:
//
//  1. All or nothing. One script checks every rule, then charges every rule or
//     none. A refusal costs no quota.
//  2. Exact. However many goroutines and processes ask, a limit of N admits N.
//  3. Redis keeps the time. Hosts whose clocks disagree get the same answers.
//  4. RetryAfter is true. With nobody else asking, the same call is refused
//     1 ms earlier and admitted then, unless a rule's answer has changed or its
//     [Between] has ended.
//  5. Every key expires. A counter found without an expiry counts as lapsed.
//     A key of another type is an error for that subject alone.
//  6. Never charged twice. A call is resent only when Redis certainly did not
//     run it. One that was cancelled or timed out may have been charged once.
//  7. Closed when in doubt. With an error, Allowed is false.
//
// They hold for as long as Redis keeps its data: a failover, a restart or an
// eviction can forget charges.
package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/limiter/limiter/internal/ledger"
)

// A Limiter applies one policy to any number of subjects. A subject is any
// string of 1 to 512 bytes. The state is all in Redis, so limiters with one
// name and prefix share their counters across processes.
//
// A Limiter is safe for concurrent use, and merges concurrent calls into one
// round trip: make it once, with [New], and keep it. There is nothing to close.
//
// A refusal is a [Result], not an error. A method's error is the context's, or
// a rule's, or matches [ErrInvalid], [ErrNever] or [ErrUnavailable], or says
// that one of the subject's keys holds foreign data.
type Limiter struct {
	options
	name   string
	scope  string // what its keys begin with
	role   ledger.Role
	policy Policy
	pool   Pool
	ledger *ledger.Ledger

	rulings  [maxRules]atomic.Pointer[ruling] // the latest of each rule that is a Limit
	refusals refusalCache
	resets   resetLog
	waiters  waitingRoom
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
	if isNil(pool) {
		return nil, errors.New("the pool is nil")
	}
	if !validName(name, "") {
		return nil, fmt.Errorf("the name must be %s", nameSyntax)
	}
	o, err := collect(opts)
	if err != nil {
		return nil, err
	}
	if err := policy.validate(); err != nil {
		return nil, err
	}
	return &Limiter{
		options: o, name: name, scope: ledger.Scope(o.prefix, name), policy: slices.Clone(policy),
		pool: pool, ledger: ledger.New(pool, o.timeout), refusals: refusalCache{size: o.cacheSize},
	}, nil
}

// Allow is [Limiter.AllowN] with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, subject string) (res Result, err error) {
	err = perform(ctx, ledger.Allow, &res, l.For(subject))
	return res, err
}

// AllowN charges n units, from 1 to 10^12, to every rule if they all have room
// for them, and otherwise charges nothing. If n is more than an enforced rule
// could ever admit, the error is [ErrNever].
func (l *Limiter) AllowN(ctx context.Context, subject string, n int) (res Result, err error) {
	err = perform(ctx, ledger.Allow, &res, l.For(subject).Cost(n))
	return res, err
}

// Peek reports whether [Limiter.Allow] would admit the subject, and writes nothing.
//
// It is for display. "Peek, work, then charge" admits any number of parallel
// callers. To count only failures, such as wrong passwords, call Allow, do the
// work, and call [Result.Refund] on success.
func (l *Limiter) Peek(ctx context.Context, subject string) (res Result, err error) {
	err = perform(ctx, ledger.Peek, &res, l.For(subject))
	return res, err
}

// Charge records a cost that is known only after the work. It never refuses:
// it may overdraw, and the debt refuses later calls until it lapses. A cost of
// 0 does nothing, and a [Between] outside its span records nothing.
//
// Debt stops at 10^12 units for a counter, at 100 years' refill for a [Bucket],
// and at the newest 10,000 units for [Sliding].
func (l *Limiter) Charge(ctx context.Context, subject string, n int) error {
	return perform(ctx, ledger.Charge, new(Result), l.For(subject).Cost(n))
}

// Reset clears the subject's counters for the limits that apply now.
func (l *Limiter) Reset(ctx context.Context, subject string) error {
	return perform(ctx, ledger.Reset, new(Result), l.For(subject))
}

// A Request is one limiter's part in [AllowAll], [Codes.Issue] or
// [Codes.Verify]. Make one with [Limiter.For]; the zero value is an error.
type Request struct {
	limiter *Limiter
	subject string
	cost    int
}

// For returns a request for the subject that costs 1.
func (l *Limiter) For(subject string) Request { return Request{l, subject, 1} }

// Cost returns a copy of the request that costs n.
func (r Request) Cost(n int) Request { return Request{r.limiter, r.subject, n} }

// AllowAll charges all of the requests or none, in one round trip. It takes 1
// to 16 requests, from limiters on one pool, with each limiter and subject once.
// The shortest timeout applies, every observer is called, and it fails open
// only if every limiter does.
//
// On a Cluster or a [Sharded] pool it charges the requests in order, and
// refunds them if a later one refuses. It may then briefly refuse too much,
// but never admits too much. Put the request most likely to refuse first.
func AllowAll(ctx context.Context, reqs ...Request) (res Result, err error) {
	err = perform(ctx, ledger.Allow, &res, reqs...)
	return res, err
}
