package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// Codes issues and verifies one-time codes, and limits both sends and guesses.
// Redis holds neither a code nor anything that yields one without a secret.
//
// Codes is safe for concurrent use, and never fails open. Make it once, with
// [NewCodes]. There is nothing to close.
type Codes struct {
	keys     keyring
	ttl      time.Duration
	attempts int
	// Limiters of one name and ledger. Only sends has the observer.
	sends, guesses, hold *Limiter
}

// A Target is what a code is for. Each target has its own code, but the limits
// belong to the recipient, across purposes and sessions.
type Target struct {
	// To is a phone number or e-mail address. It passes through the normalizer.
	To string
	// Purpose is optional, such as "login" or "reset".
	Purpose string
	// Session is optional, and advised. It binds the code to one browser or
	// transaction, so that a stranger can neither use it nor spend its attempts.
	// Only its hash is stored.
	Session string
}

// refundPause keeps retries from hammering a provider that is down.
const refundPause = 5 * time.Second

// NewCodes returns a Codes. The name is as for [New], and shares no counter
// with a [Limiter] of that name. It refuses [WithFailOpen], and does no I/O.
func NewCodes(pool Pool, name string, cfg CodesConfig, opts ...Option) (*Codes, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	sends, err := New(pool, name, cfg.Sends, opts...)
	if err != nil {
		return nil, err
	}
	if sends.failOpen {
		return nil, errors.New("limiter: codes cannot use WithFailOpen: an outage would pass any guess")
	}
	sends.role = ledger.Send
	sibling := func(role ledger.Role, policy Policy) *Limiter {
		return &Limiter{
			options: options{timeout: sends.timeout}, name: name, scope: sends.scope,
			role: role, policy: slices.Clone(policy), pool: pool, ledger: sends.ledger,
		}
	}
	return &Codes{
		keys: newKeyring(cfg.Secrets, cfg.Length), ttl: cfg.TTL, attempts: cfg.Attempts,
		sends:   sends,
		guesses: sibling(ledger.Guess, cfg.Guesses),
		hold:    sibling(ledger.Hold, Policy{Cooldown(refundPause).Named("refund")}),
	}, nil
}

// Issue charges the Sends policy and the requests in also, such as a limit per
// address, and stores a code, all in one atomic step. You deliver it. If a
// policy refuses, or the recipient's Guesses are spent, the error is a
// [*RefusedError].
//
// Within TTL of a code's creation, Issue returns the same digits, with a fresh
// TTL and the attempts they had left, so that a slow first message still works.
// Later it makes a new code.
//
// The requests are as for [AllowAll]. Across shards they are charged first, and
// refunded if the rest refuses.
func (c *Codes) Issue(ctx context.Context, t Target, also ...Request) (Code, error) {
	d, err := c.begin(ctx, ledger.Issue, &t, also)
	var res Result
	var code Code
	if err == nil {
		d.code = c.keys.draft(c.sends.scope, t)
		d.code.TTL, d.code.Attempts = millis(c.ttl), c.attempts
		err = d.decide(ctx, &res)
	}
	verdict := refusedOr(res, err)
	if verdict == nil {
		secret, nonce := d.last().Issued()
		digits := c.keys.digits(secret, nonce, c.sends.scope, t)
		code = Code{
			To: t.To, ExpiresIn: time.Duration(d.code.TTL) * time.Millisecond, ResendAfter: d.nextAdmission(),
			digits: &digits, undo: &undo{d, c.pause(t.To)},
		}
	}
	return code, c.finish(ctx, d, res, err, verdict)
}

// Verify returns nil if typed is the target's code, which is then gone.
// Otherwise the error is a [*WrongCodeError], [ErrNoCode], a [*RefusedError]
// from Guesses or also, or one of a [Limiter]'s.
//
// The digits may be of any script, among white space, hyphens and invisible
// marks. Anything that is not then Length digits is [ErrInvalid], and costs
// nothing. Every other call must pass also, and pays it unless refused. A wrong
// guess at a live code also costs one attempt and one unit of Guesses, which
// nothing but time and [Codes.Unlock] gives back.
func (c *Codes) Verify(ctx context.Context, t Target, typed string, also ...Request) error {
	d, err := c.begin(ctx, ledger.Verify, &t, also)
	var res Result
	if err == nil {
		typed, err = cleanCode(typed, c.keys.length)
	}
	if err == nil {
		d.code = c.keys.guess(c.sends.scope, t, typed)
		err = d.decide(ctx, &res)
	}
	verdict := refusedOr(res, err)
	if verdict == nil {
		switch outcome, left := d.last().Verified(); outcome {
		case ledger.Right:
		case ledger.Wrong:
			verdict = &WrongCodeError{AttemptsLeft: left}
		default:
			verdict = ErrNoCode
		}
	}
	return c.finish(ctx, d, res, err, verdict)
}

// Unlock clears the recipient's Sends and Guesses, for a support desk. Live
// codes stay, with the attempts they have left.
func (c *Codes) Unlock(ctx context.Context, to string) error {
	d, err := c.begin(ctx, ledger.Reset, &Target{To: to}, nil)
	if err == nil {
		err = d.decide(ctx, new(Result))
	}
	return c.finish(ctx, d, Result{}, err, err)
}

// begin normalises t.To, and starts a decision on also and then the
// recipient's own limits.
func (c *Codes) begin(ctx context.Context, op ledger.Op, t *Target, also []Request) (*decision, error) {
	d, err := begin(ctx, op, also)
	if c == nil || c.sends == nil {
		return d, errors.New("limiter: Codes must be made by NewCodes")
	}
	to, invalid := c.sends.clean(t.To)
	if t.To = to; invalid != nil {
		err = invalid
	}
	own := []*Limiter{c.sends, c.guesses, c.hold}
	if op == ledger.Verify {
		own = own[1:2]
	}
	for _, l := range own {
		if problem := d.join(l.For(to)); err == nil {
			err = problem
		}
	}
	return d, err
}

// finish tells the observers, and returns the verdict. The limiters in also
// hear only what became of the decision: a wrong code is no error of theirs.
func (c *Codes) finish(ctx context.Context, d *decision, res Result, err, verdict error) error {
	op := string(d.op)
	if d.op == ledger.Reset {
		op = "unlock"
	}
	for _, p := range d.parts {
		if p.limiter.role == ledger.Plain {
			p.notify(ctx, op, d.began, &res, err)
		} else if p.limiter.role == ledger.Guess && ctx != nil {
			c.sends.For(p.subject).notify(ctx, op, d.began, &res, verdict)
		}
	}
	return verdict
}

// pause returns the entry that starts the recipient's hold.
func (c *Codes) pause(to string) ledger.Entry {
	return ledger.Entry{
		Scope: c.hold.scope, Subject: to, Role: ledger.Hold, Cost: 1,
		Limit: ledger.Limit{Kind: ledger.Cooldown, N: 1, Span: refundPause.Milliseconds()},
	}
}

func refusedOr(res Result, err error) error {
	if err == nil && !res.Allowed {
		return &RefusedError{Result: res}
	}
	return err
}

// last returns the outcome that has the code in it.
func (d *decision) last() *ledger.Outcome { return &d.outcomes[len(d.outcomes)-1] }

// nextAdmission returns how long an admitted decision's rules would refuse another.
func (d *decision) nextAdmission() (wait time.Duration) {
	for _, p := range d.parts {
		for _, s := range p.rules {
			if !s.Shadow && s.Remaining < p.cost {
				wait = max(wait, s.RefillAfter)
			}
		}
	}
	return wait
}
