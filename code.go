package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/ledger"
	"github.com/limiter/limiter/internal/typed"
)

// A Code is an issued code, to deliver. Printing, logging or marshalling it
// never shows the digits.
type Code struct {
	// To is the normalised recipient. Deliver to this, not to what was typed.
	To string
	// ExpiresIn is how long the code is good for, and ResendAfter how long
	// until Issue would send again.
	ExpiresIn, ResendAfter time.Duration

	// Some verbs make fmt follow a pointer to a struct, but none to a string.
	digits *string
	undo   *undo
}

type undo struct {
	charged *decision
	pause   ledger.Entry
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
// The code stays, since an earlier message may carry it. Like [Result.Refund],
// it acts once, and even if ctx is cancelled.
func (c Code) Refund(ctx context.Context) error {
	if c.undo == nil {
		return nil
	}
	return c.undo.charged.refund(ctx, c.undo.pause)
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

const maxTyped = 1024

// cleanCode returns the ASCII digits of a code as typed or pasted.
func cleanCode(text string, length int) (string, error) {
	if len(text) > maxTyped {
		return "", fmt.Errorf("%w: a typed code may have %d bytes at most", ErrInvalid, maxTyped)
	}
	var digits []byte
	for _, r := range text {
		if digit, ok := typed.Digit(r); ok {
			digits = append(digits, digit)
		} else if !typed.Filler(r) {
			return "", fmt.Errorf("%w: a code has only digits", ErrInvalid)
		}
	}
	if len(digits) != length {
		return "", fmt.Errorf("%w: a code has %d digits, not %d", ErrInvalid, length, len(digits))
	}
	return string(digits), nil
}
