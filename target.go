package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/otp"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/typed"
)

// A Target is what a code is for. Each target has its own code, but the limits
// belong to the recipient, across purposes and sessions. Purpose and Session have
// up to 4,096 bytes each.
type Target struct {
	// To is a phone number or e-mail address. It passes through the normalizer. With none,
	// spellings that differ in separators, or in an address's letter case, share their limits.
	To string
	// Purpose is optional, such as "login" or "reset". To end all of an account's
	// codes at once, put a version of the account in it.
	Purpose string
	// Session is optional, and advised. It binds the code to one browser or
	// transaction, so that a stranger can neither use it nor spend its attempts.
	// Only its hash is stored. For a payment, put the amount and the payee in it too:
	// a resend keeps the digits, so an edited payment would take the old code.
	Session string
}

// A targetCall is one call of a Codes method. It has the caller's extra requests, and
// those for the recipient's own limits. Results list them in that order.
type targetCall struct {
	*decisionCall
	codes  *Codes
	target otp.Target
	folded string    // the spelling whose limits the recipient shares
	stored string    // that spelling as it is in keys
	limits *limitSet // the set that applies to this caller
	fixed  string    // the recipient's fixed code, if it has one

	res Result
	err error // from validation or the engine; nil for a refusal or a wrong code
}

var errNoCodes = errors.New("limiter: Codes must be made by NewCodes")

// usable returns an error if a call cannot begin.
func (c *Codes) usable() error {
	if c == nil || c.keys == nil {
		return errNoCodes
	}
	return nil
}

// begin normalises the recipient, and picks its set of limits.
func (c *Codes) begin(op string, t Target) *targetCall {
	call := &targetCall{decisionCall: newDecisionCall(op), codes: c, limits: &c.everyone}
	call.report.began = time.Now()
	to, err := c.setup.clean(t.To)
	call.err = cmp.Or(err, checkLength("Purpose", t.Purpose), checkLength("Session", t.Session))
	call.target = otp.Target{Scope: c.setup.scope, To: to, Purpose: t.Purpose, Session: t.Session}
	call.folded = c.fold(to)
	if call.err == nil {
		call.stored, call.err = c.setup.stored(call.folded)
	}
	call.fixed = c.fixed.of(to)
	if c.token != nil && c.keys.Trusts(*c.token, c.setup.name, to, call.report.began) {
		call.limits = &c.trusted
	}
	return call
}

func checkLength(field, text string) error {
	if len(text) > bounds.MaxTargetText {
		return fmt.Errorf("%w: a %s must have at most %d bytes, not %d", ErrInvalid, field, bounds.MaxTargetText, len(text))
	}
	return nil
}

// fold returns the spelling that keys are made from. A normalizer has chosen that already.
func (c *Codes) fold(to string) string {
	if len(c.setup.normalize) > 0 {
		return to
	}
	return typed.Fold(to)
}

// addRequests validates and adds the extra requests, and then a request to each of the recipient's own limiters.
func (c *targetCall) addRequests(ctx context.Context, also []Request, own ...*engine.Limiter) {
	invalid := c.validate(ctx, also, positiveCost)
	c.err = cmp.Or(c.err, invalid, c.checkPool(c.codes.setup))
	for _, l := range own {
		c.requests = append(c.requests, engine.Request{Limiter: l, Subject: c.target.To, Stored: c.stored, Cost: 1})
	}
}

// addSendRequests adds the requests that decide on a send. A fixed code is not
// sent, so only Guesses can refuse it.
func (c *targetCall) addSendRequests(ctx context.Context, also []Request) {
	if c.fixed != "" {
		c.addRequests(ctx, nil, c.limits.guesses)
	} else {
		c.addRequests(ctx, also, c.limits.all()...)
	}
}

// code returns the target's code for the store, with the tags of some digits.
func (c *targetCall) code(digits string) *store.Code {
	name := "code."
	if c.fixed != "" { // a key of its own, so that no resend mixes the two kinds
		name = "fixed."
	}
	if c.target.Session == "" {
		name = c.limits.namespace + name
	}
	key := store.NewKey(c.target.Scope, name+c.targetName())
	return &store.Code{Key: &key, Subject: c.stored, Tags: c.codes.keys.Tags(c.target, digits)}
}

// targetName tells the code's key from the recipient's others. Each spelling has its own code.
func (c *targetCall) targetName() string {
	if c.folded == c.target.To {
		return c.target.Name()
	}
	return c.target.NameOfSpelling(c.codes.setup.hashed(c.target.To))
}

// ask asks the engine for the decision of a valid call. It returns the call's error, or a *RefusedError.
func (c *targetCall) ask(ctx context.Context, op store.Op, code *store.Code) error {
	c.err = engine.DecideWithCode(ctx, op, c.requests, code, &c.decision)
	if c.err != nil {
		return c.err
	}
	c.res.describe(&c.decision)
	if !c.res.Allowed {
		return &RefusedError{Result: c.res}
	}
	return nil
}

// end tells the observers, and returns the verdict. The limiters of the extra
// requests get only the call's own error, and not that of a refusal or a wrong code.
func (c *targetCall) end(ctx context.Context, verdict error) error {
	defer c.recycle()
	if ctx != nil {
		c.report.send(ctx, &c.res, c.err)
		own := c.ownReport()
		own.send(ctx, &c.res, verdict)
	}
	return verdict
}

// ownReport returns the report to the observer of the Codes.
func (c *targetCall) ownReport() report {
	own := report{op: c.report.op, began: c.report.began}
	own.add(c.codes.setup, c.target.To)
	return own
}
