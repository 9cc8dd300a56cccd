package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/otp"
)

// CodesConfig configures [NewCodes]. Only Secrets is required. A nil policy selects the default.
type CodesConfig struct {
	// Secrets are random, 32 bytes or more each, and the same on every
	// instance. The first issues, and all verify. Keep them out of Redis.
	Secrets [][]byte
	// Length is 4 to 10 digits. The default is 6. Below 6, Guesses must be given.
	Length int
	// TTL is how long a code is good for after each send. The default is 5
	// minutes. No code lives beyond twice TTL.
	TTL time.Duration
	// Attempts is how many wrong guesses end a code. The default is 5.
	Attempts int
	// Sends limits Issue for each recipient. If nil, it is Cooldown(time.Minute),
	// Sliding(5, time.Hour) and Sliding(10, 24*time.Hour).
	Sends Policy
	// Guesses limits the wrong guesses for each recipient. While it is spent,
	// Issue and Verify refuse, so a stranger can lock out a recipient who has no
	// device token. If nil, it is Sliding(20, 24*time.Hour).Named("guesses").
	Guesses Policy
}

// complete fills in the defaults, and checks the whole.
func (cfg CodesConfig) complete() (CodesConfig, error) {
	cfg.Length = cmp.Or(cfg.Length, 6)
	cfg.TTL = cmp.Or(cfg.TTL, 5*time.Minute)
	cfg.Attempts = cmp.Or(cfg.Attempts, 5)
	switch {
	case len(cfg.Secrets) == 0:
		return cfg, errors.New("field Secrets is required")
	case cfg.Length < 4 || cfg.Length > 10:
		return cfg, fmt.Errorf("field Length must be from 4 to 10, not %d", cfg.Length)
	case cfg.Length < 6 && cfg.Guesses == nil:
		return cfg, errors.New("field Guesses must be given when Length is below 6: the default would make a code easy to guess")
	}
	for i, secret := range cfg.Secrets {
		if len(secret) < bounds.MinSecret {
			return cfg, fmt.Errorf("field Secrets[%d] must have at least %d bytes, not %d", i, bounds.MinSecret, len(secret))
		}
	}
	if cfg.Sends == nil {
		cfg.Sends = Policy{Cooldown(time.Minute), Sliding(5, time.Hour), Sliding(10, 24*time.Hour)}
	}
	if cfg.Guesses == nil {
		cfg.Guesses = Policy{Sliding(20, 24*time.Hour).Named("guesses")}
	}
	var err error
	if cfg.Sends, err = forCodes(cfg.Sends); err != nil {
		return cfg, fmt.Errorf("field Sends: %w", err)
	}
	if cfg.Guesses, err = forCodes(cfg.Guesses); err != nil {
		return cfg, fmt.Errorf("field Guesses: %w", err)
	}
	return cfg, cmp.Or(bounds.CheckDuration("field TTL", cfg.TTL), bounds.CheckAmount("field Attempts", cfg.Attempts, bounds.MaxAmount))
}

// forCodes validates a policy, and returns a copy whose rules cannot give a limit
// that codes have no way to use.
func forCodes(p Policy) (Policy, error) {
	usable := func(l Limit) error {
		if l.kind == concurrent || l.kind == blocklist {
			return errors.New("the policies of codes cannot have Concurrent or Blocklist")
		}
		return nil
	}
	if err := p.validate(); err != nil {
		return nil, err
	}
	p = slices.Clone(p)
	for i, rule := range p {
		if limit, isLimit := rule.(Limit); isLimit {
			if err := usable(limit); err != nil {
				return nil, fmt.Errorf("rule %d: %w", i+1, err)
			}
			continue
		}
		p[i] = RuleFunc(func(ctx context.Context, subject string, now time.Time) (Limit, error) {
			limit, err := rule.Limit(ctx, subject, now)
			return limit, cmp.Or(err, usable(limit))
		})
	}
	return p, nil
}

// A fixedList returns a recipient's code from one WithFixedCodes, or "" if it has none now.
type fixedList func(to string) string

type fixedCodes []fixedList

// of returns the recipient's code from the last list that has one, or "".
func (lists fixedCodes) of(to string) (digits string) {
	for _, list := range lists {
		digits = cmp.Or(list(to), digits)
	}
	return digits
}

// WithFixedCodes gives some recipients, such as an app store's reviewer or an
// end-to-end test, a code that never changes. It maps each recipient, which passes
// through the normalizer, to its digits. It is only for [NewCodes], which reports a bad
// entry or a zero time. It may be given several times, each with its own end.
//
// Until the given time, by this host's clock, [Codes.Issue] returns those digits
// with Fixed set, and skips Sends and any extra requests. Deliver nothing. Refund
// does nothing. Verify still needs an Issue first, and limits guesses as usual. From
// that time on the digits do not verify, and the recipient gets codes like any other.
func WithFixedCodes(codes map[string]string, until time.Time) Option {
	codes = maps.Clone(codes)
	return func(o *options) error {
		read := func(o *options, length int) (fixedList, error) { return readFixedCodes(o, codes, length, until) }
		o.fixedCodes = append(o.fixedCodes, read)
		if until.IsZero() {
			return errors.New("WithFixedCodes: until is the zero time; fixed codes need an end date")
		}
		return nil
	}
}

// readFixedCodes normalises the recipients and digits that WithFixedCodes was given.
func readFixedCodes(o *options, codes map[string]string, length int, until time.Time) (fixedList, error) {
	byRecipient := make(map[string]string, len(codes))
	for typed, digits := range codes {
		to, err := o.clean(typed)
		if err != nil {
			return nil, redactedError{fmt.Errorf("a recipient is refused: %w", err), strings.TrimSpace(typed)}
		}
		if byRecipient[to] != "" {
			return nil, errors.New("two codes are for one recipient")
		}
		if byRecipient[to], err = otp.Read(digits, length); err != nil {
			return nil, err
		}
	}
	return func(to string) string {
		if !time.Now().Before(until) {
			return ""
		}
		return byRecipient[to]
	}, nil
}

// A redactedError hides a recipient that an importer's normalizer has quoted.
type redactedError struct {
	err       error
	recipient string
}

func (e redactedError) Unwrap() error { return e.err }

func (e redactedError) Error() string {
	if len(e.recipient) < 4 { // it would match ordinary words
		return e.err.Error()
	}
	return strings.ReplaceAll(e.err.Error(), e.recipient, "[recipient]")
}
