package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter"
)

// A trial uses every kind of limit, and a code, through the public API.
type trial struct {
	limits *limiter.Limiter   // has all the kinds
	alone  []*limiter.Limiter // each has one, since a reply can depend on the kind that ends it
	codes  *limiter.Codes
}

var errWrongAnswer = errors.New("the script gave a wrong answer")

func newTrial(pool limiter.Pool, opts ...limiter.Option) (t trial, err error) {
	everyKind := limiter.Policy{
		limiter.Window(1, scratchTTL), limiter.Cooldown(scratchTTL), limiter.Sliding(1, scratchTTL), limiter.Bucket(1, scratchTTL, 1),
		limiter.Concurrent(1, scratchTTL), limiter.Backoff(scratchTTL, scratchTTL), limiter.Blocklist(),
		limiter.RuleFunc(shortBetween),
	}
	t.limits, err = limiter.New(pool, name, everyKind, opts...)
	if err != nil {
		return t, err
	}
	for _, rule := range everyKind {
		l, err := limiter.New(pool, name, limiter.Policy{rule}, opts...)
		if err != nil {
			return t, err
		}
		t.alone = append(t.alone, l)
	}
	once := limiter.Policy{limiter.Sliding(1, scratchTTL)}
	t.codes, err = limiter.NewCodes(pool, name, limiter.CodesConfig{
		Secrets: [][]byte{[]byte(rand.Text() + rand.Text())}, TTL: scratchTTL, Sends: once, Guesses: once,
	}, opts...)
	return t, err
}

// shortBetween stands for a calendar limit, whose reset would leave a tombstone until midnight.
// It is never the rule that refuses, since its span may end meanwhile.
func shortBetween(_ context.Context, _ string, now time.Time) (limiter.Limit, error) {
	start := now.Truncate(scratchTTL)
	return limiter.Between(2, start, start.Add(scratchTTL)), nil
}

// run returns the first error, or errWrongAnswer.
func (t trial) run(ctx context.Context, subject string) error {
	var admission limiter.Result
	allow := func(want bool) error {
		res, err := t.limits.Allow(ctx, subject)
		if res.Allowed {
			admission = res
		}
		if err == nil && res.Allowed != want {
			return fmt.Errorf("%w: Allowed is %v", errWrongAnswer, res.Allowed)
		}
		return err
	}
	for _, step := range []func() error{
		func() error { return allow(true) },
		func() error { return allow(false) },
		func() error { return admission.Refund(ctx) },
		func() error { return t.limits.Block(ctx, subject, scratchTTL) },
		func() error { return allow(false) },
		func() error { return t.limits.Unblock(ctx, subject) },
		func() error { return allow(true) },
		func() error { return t.limits.Reset(ctx, subject) },
		func() error { return t.allowEachAlone(ctx, subject) },
		func() error { return t.limits.Reset(ctx, subject) },
		func() error { return t.useCode(ctx, limiter.Target{To: subject}) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t trial) allowEachAlone(ctx context.Context, subject string) error {
	for _, l := range t.alone {
		res, err := l.Allow(ctx, subject)
		if err != nil {
			return err
		}
		if !res.Allowed {
			return fmt.Errorf("%w: rule %q refused a first call", errWrongAnswer, res.Rule)
		}
	}
	return nil
}

func (t trial) useCode(ctx context.Context, to limiter.Target) error {
	code, err := t.codes.Issue(ctx, to)
	if err != nil {
		return err
	}
	err = t.codes.Verify(ctx, to, code.Digits())
	if errors.Is(err, limiter.ErrNoCode) || errors.As(err, new(*limiter.WrongCodeError)) {
		return fmt.Errorf("%w: it did not accept a new code", errWrongAnswer)
	}
	return err
}
