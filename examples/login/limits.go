package main

import (
	"context"
	"errors"
	"time"

	"github.com/limiter/limiter"
)

// codeLife is how long a code is good for after each message.
const codeLife = 5 * time.Minute

// limits holds the codes, and every limit on sending and guessing them.
type limits struct {
	codes *limiter.Codes
	// Browsers with the number's device token have limits of their own, which a
	// stranger with no token cannot spend, even from the same IP address.
	trusted, untrusted sendLimits
	guessesByIP        *limiter.Limiter // only for browsers with no token
	attempts           *limiter.Limiter // calls of the provider for each number, which no refund gives back
	signIns, laterTaps *limiter.Limiter // see signin.go

	reviewer     string           // the number with a fixed code, or empty
	reviewerByIP *limiter.Limiter // Issue skips the other limits for that number
}

// sendLimits limits the messages to one kind of browser, beside those of each number.
type sendLimits struct {
	caps capSet
	byIP *limiter.Limiter
}

// A caller is a browser that wants to sign in with one number.
type caller struct {
	target      limiter.Target
	ip          string
	deviceToken string // empty or bad for a browser that has not signed in with this number
}

// secrets are the same on every instance.
type secrets struct {
	subjects []byte   // hashes the subjects; changing it starts every limit from zero
	codes    [][]byte // make codes and device tokens; they can be rotated
}

// A reviewer signs in with a fixed code. The zero value is none.
type reviewer struct {
	number, digits string
	until          time.Time
}

func newLimits(pool limiter.Pool, secrets secrets, reviewer reviewer) (*limits, error) {
	hashed := limiter.WithHashedSubjects(secrets.subjects) // Redis holds no number, range or IP address
	codeOpts := []limiter.Option{hashed}
	if reviewer.number != "" {
		codeOpts = append(codeOpts, limiter.WithFixedCodes(map[string]string{reviewer.number: reviewer.digits}, reviewer.until))
	}
	hourly := func(n int) limiter.Limit { return limiter.Sliding(n, time.Hour) }
	daily := func(n int) limiter.Limit { return limiter.Sliding(n, 24*time.Hour) }

	l := limits{reviewer: reviewer.number}
	var errs [10]error
	l.codes, errs[0] = limiter.NewCodes(pool, "login", limiter.CodesConfig{
		Secrets: secrets.codes,
		TTL:     codeLife,
		// A number has these sends twice: for browsers with its device token, and
		// for all others. Together they fit a provider's cap of 10 a day.
		Sends: limiter.Policy{limiter.Cooldown(time.Minute), limiter.Sliding(2, time.Hour), limiter.Sliding(5, 24*time.Hour)},
	}, codeOpts...)
	l.untrusted.byIP, errs[1] = limiter.New(pool, "login-sends", limiter.Policy{hourly(10), daily(30)}, hashed)
	l.trusted.byIP, errs[2] = limiter.New(pool, "login-trusted-sends", limiter.Policy{hourly(10), daily(30)}, hashed)
	l.guessesByIP, errs[3] = limiter.New(pool, "login-guesses", limiter.Policy{hourly(15)}, hashed)
	l.reviewerByIP, errs[4] = limiter.New(pool, "login-reviewer", limiter.Policy{hourly(20), daily(100)}, hashed)
	l.trusted.caps, errs[5] = newCapSet(pool, "login-trusted", trustedShare, hashed)
	l.untrusted.caps, errs[6] = newCapSet(pool, "login-untrusted", 1-trustedShare, hashed)
	l.attempts, errs[7] = limiter.New(pool, "login-attempts", limiter.Policy{hourly(20)}, hashed)
	l.signIns, errs[8] = limiter.New(pool, "login-sign-ins", limiter.Policy{limiter.Concurrent(1, 10*time.Second)})
	l.laterTaps, errs[9] = limiter.New(pool, "login-later-taps", limiter.Policy{limiter.Window(5, codeLife)})
	return &l, errors.Join(errs[:]...)
}

// A callerLimits is the limits that apply to one caller.
type callerLimits struct {
	codes          *limiter.Codes
	sends, guesses []limiter.Request
}

func (l *limits) of(ctx context.Context, c caller) (callerLimits, error) {
	codes := l.codes.Device(c.deviceToken)
	if c.deviceToken != "" {
		status, err := codes.Peek(ctx, c.target)
		if err != nil {
			return callerLimits{}, err
		}
		if status.Trusted {
			return callerLimits{codes: codes, sends: l.trusted.requests(c)}, nil
		}
	}
	return callerLimits{codes: codes, sends: l.untrusted.requests(c), guesses: []limiter.Request{l.guessesByIP.For(c.ip)}}, nil
}

func (s sendLimits) requests(c caller) []limiter.Request {
	return append(s.caps.requests(c.target.To), s.byIP.For(c.ip))
}

// issue returns a code to deliver, or a *limiter.RefusedError.
func (l *limits) issue(ctx context.Context, c caller) (limiter.Code, error) {
	own, err := l.of(ctx, c)
	if err != nil {
		return limiter.Code{}, err
	}
	// An IP address with no guesses left could not use the code, so send it none.
	if len(own.guesses) > 0 {
		if err := asRefusal(limiter.PeekAll(ctx, own.guesses...)); err != nil {
			return limiter.Code{}, err
		}
	}
	if c.target.To == l.reviewer {
		if err := asRefusal(l.reviewerByIP.Allow(ctx, c.ip)); err != nil {
			return limiter.Code{}, err
		}
	}
	return own.codes.Issue(ctx, c.target, own.sends...)
}

// asRefusal returns the error of a decision or, if it refuses, a *limiter.RefusedError.
func asRefusal(res limiter.Result, err error) error {
	if err == nil && !res.Allowed {
		return &limiter.RefusedError{Result: res}
	}
	return err
}

// status says whether the caller has a live code, and how long until issue
// would pass every limit.
func (l *limits) status(ctx context.Context, c caller) (limiter.CodeStatus, error) {
	own, err := l.of(ctx, c)
	if err != nil {
		return limiter.CodeStatus{}, err
	}
	status, err := own.codes.Peek(ctx, c.target, append(own.sends, own.guesses...)...)
	if err != nil || c.target.To != l.reviewer {
		return status, err
	}
	// Like Issue, Peek has skipped the extra requests.
	byIP, err := limiter.PeekAll(ctx, append(own.guesses, l.reviewerByIP.For(c.ip))...)
	if byIP.RetryAfter > status.RetryAfter {
		status.Result = byIP
	}
	return status, err
}

// verify returns nil if the code is right, and uses it up.
func (l *limits) verify(ctx context.Context, c caller, typed string) error {
	own, err := l.of(ctx, c)
	if err != nil {
		return err
	}
	return own.codes.Verify(ctx, c.target, typed, own.guesses...)
}
