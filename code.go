package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Code is an issued code, to deliver. Printing, logging or marshalling it
// never shows the digits.
type Code struct {
	// To is the normalised recipient. Deliver to this, not to what was typed.
	To string
	// ExpiresIn is how long the code is good for, and ResendAfter how long
	// until Issue would send again. Both count from when Redis stored the code.
	ExpiresIn, ResendAfter time.Duration
	// Resent says that an earlier Issue gave these digits too.
	Resent bool
	// Fixed says that the digits are from [WithFixedCodes]. Deliver nothing.
	Fixed bool

	// Some verbs make fmt follow a pointer to a struct, but none to a string.
	digits    *string
	admission *admission
}

// Digits returns the code, leading zeros included.
func (c Code) Digits() string {
	if c.digits == nil {
		return ""
	}
	return *c.digits
}

// Refund gives back what Issue charged, for a message that certainly was not
// sent. After a timeout the message may have gone: do not refund.
//
// The recipient's next Issue is refused for 5 seconds, by a rule named "refund".
// The code stays, since an earlier message may carry it. It is delivered as
// [Result.Refund] is, and has the same errors.
func (c Code) Refund(ctx context.Context) error {
	if wasDecoded := c.ExpiresIn > 0 && c.digits == nil; wasDecoded {
		return errDecoded
	}
	if c.admission == nil {
		return nil
	}
	if ctx == nil {
		return errNilContext
	}
	return c.admission.refund(ctx, c.admission.RefundCode)
}

// A CodeStatus is what [Codes.Peek] knows of a target.
type CodeStatus struct {
	// Result says whether Issue would send now and, if not, why and when.
	Result
	// ExpiresIn and AttemptsLeft are those of the live code, or zero if there is none.
	ExpiresIn    time.Duration
	AttemptsLeft int
	// Trusted says that the device's token is good for this recipient.
	Trusted bool
	_       struct{}
}

// ErrNoCode says that the target has no live code: it was never issued, or is
// expired, used, or out of attempts.
var ErrNoCode = errors.New("limiter: no such code")

// A RefusedError says that a policy refused to issue or verify. Nothing was charged.
type RefusedError struct{ Result Result }

// Error names the rule and the wait.
func (e *RefusedError) Error() string {
	return fmt.Sprintf("limiter: refused by rule %q of %q; retry after %v", e.Result.Rule, e.Result.Limiter, e.Result.RetryAfter)
}

// A WrongCodeError says that the guess was wrong. With no attempts left, the
// code is gone.
type WrongCodeError struct{ AttemptsLeft int }

// Error says how many attempts are left.
func (e *WrongCodeError) Error() string {
	return fmt.Sprintf("limiter: wrong code; attempts left: %d", e.AttemptsLeft)
}
