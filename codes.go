package limiter

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/otp"
	"github.com/limiter/limiter/internal/store"
)

// Codes issues and verifies one-time codes, and limits both sends and guesses.
// Redis holds neither a code nor anything that yields one without a secret.
//
// Codes is safe for concurrent use, and never fails open. Make it once, with
// [NewCodes]. There is nothing to close.
type Codes struct {
	setup    *setup
	keys     *otp.Keyring
	ttl      int64 // milliseconds
	attempts int64
	fixed    fixedCodes
	// Each recipient has two sets of limits. The second is for callers with a device token.
	everyone, trusted limitSet
	token             *string // a pointer, so that it is not printed
}

// A limitSet is the limiters of a Codes. They differ in the names of their
// counters, and in when they are charged.
type limitSet struct {
	namespace             string
	sends, guesses, pause *engine.Limiter
}

func (s *limitSet) all() []*engine.Limiter { return []*engine.Limiter{s.sends, s.guesses, s.pause} }

// refundPause keeps retries from overloading a provider that is down.
const refundPause = 5 * time.Second

// NewCodes returns a Codes. The name is as for [New], and shares no counter with
// a [Limiter] of that name. It refuses [WithFailOpen], [WithFallback] and
// [WithPrefetch], and [Concurrent] and [Blocklist] in its policies. It does no I/O.
func NewCodes(pool Pool, name string, cfg CodesConfig, opts ...Option) (*Codes, error) {
	c, err := newCodes(pool, name, cfg, opts)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	return c, nil
}

func newCodes(pool Pool, name string, cfg CodesConfig, opts []Option) (*Codes, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	s, err := newSetup(pool, name, opts)
	switch {
	case err != nil:
		return nil, err
	case s.failOpen:
		return nil, errors.New("codes cannot use WithFailOpen: an outage would pass any guess")
	case s.replicas > 0:
		return nil, errors.New("codes cannot use WithFallback: the codes are in Redis")
	case s.prefetch:
		return nil, errors.New("codes cannot use WithPrefetch: each of their calls needs Redis")
	}
	c := &Codes{
		setup:    &s,
		keys:     otp.NewKeyring(cfg.Secrets, cfg.Length),
		ttl:      store.Span(cfg.TTL),
		attempts: int64(cfg.Attempts),
		everyone: newLimitSet(&s, "", cfg),
		trusted:  newLimitSet(&s, "device.", cfg),
	}
	for _, read := range s.fixedCodes {
		list, err := read(&s.options, cfg.Length)
		if err != nil {
			return nil, fmt.Errorf("WithFixedCodes: %w", err)
		}
		c.fixed = append(c.fixed, list)
	}
	return c, nil
}

func newLimitSet(s *setup, namespace string, cfg CodesConfig) limitSet {
	limiterFor := func(policy Policy, counters string, pay store.Action) *engine.Limiter {
		return engine.NewLimiter(s.engineConfig(policy, namespace+counters, pay))
	}
	// The pause follows a refund. Results call it "refund", and the storage format "hold.".
	pause := Cooldown(refundPause).Named("refund")
	pause.quiet = true
	return limitSet{
		namespace: namespace,
		sends:     limiterFor(cfg.Sends, "send.", store.PayOnAdmission),
		guesses:   limiterFor(cfg.Guesses, "guess.", store.PayOnWrongGuess),
		pause:     limiterFor(Policy{pause}, "hold.", store.PayNever),
	}
}

// Issue charges the Sends policy and the requests in also, such as the recipient's cap
// on all messages and a limit for each IP address, and stores a code, all in one atomic
// step. You deliver it. If a policy refuses, or the recipient's Guesses are spent, the
// error is a [*RefusedError].
//
// Within TTL of a code's creation, Issue returns the same digits, with a fresh
// TTL and the attempts they had left, so that a slow first message still works.
// Later it makes a new code.
//
// The requests are as for [AllowAll], but may not have a [Concurrent] rule. Across
// shards they are charged first, and refunded if the rest refuses.
func (c *Codes) Issue(ctx context.Context, t Target, also ...Request) (Code, error) {
	if err := c.usable(); err != nil {
		return Code{}, err
	}
	call := c.begin("issue", t)
	call.addSendRequests(ctx, also)
	if call.err != nil {
		return Code{}, call.end(ctx, call.err)
	}
	nonce := rand.Text()
	digits := fixedDigits
	if call.fixed == "" {
		digits = c.keys.Digits(c.keys.First, nonce, call.target)
	}
	draft := call.code(digits)
	draft.Secret, draft.Nonce = c.keys.First, nonce
	draft.TTL, draft.Attempts = c.ttl, c.attempts
	if err := call.ask(ctx, store.Issue, draft); err != nil {
		return Code{}, call.end(ctx, err)
	}

	stored := call.decision.Code
	code := Code{
		To: call.target.To, ExpiresIn: store.Duration(c.ttl), ResendAfter: untilNextSend(&call.decision),
		Resent: stored.Nonce != nonce, Fixed: call.fixed != "",
	}
	switch {
	case code.Fixed:
		digits = call.fixed
	case code.Resent:
		digits = c.keys.Digits(stored.Secret, stored.Nonce, call.target)
	}
	code.digits = &digits
	if !code.Fixed {
		code.admission = call.newAdmission()
		code.admission.observers = append(code.admission.observers, call.ownReport().observers...)
	}
	return code, call.end(ctx, nil)
}

// untilNextSend returns the time until every enforced limit of an Issue would admit another.
func untilNextSend(d *engine.Decision) (wait time.Duration) {
	for i := range d.Readings {
		if r := &d.Readings[i]; !r.Limit.Shadow {
			wait = max(wait, store.Duration(r.Next))
		}
	}
	return wait
}

// fixedDigits stands for a fixed code in the store, so that changing the code
// leaves no old digits that verify. Nobody can type it.
const fixedDigits = "fixed"

// Verify returns nil if typed is the target's code, which is then gone.
// Otherwise the error is a [*WrongCodeError], [ErrNoCode], a [*RefusedError]
// from Guesses or also, or one of a [Limiter]'s.
//
// The digits may be of any script, among white space, hyphens and invisible
// marks. Anything that is not then Length digits is [ErrInvalid], and costs
// nothing. Any well-formed code is checked against the extra limits in also, and
// is charged to them unless one refuses. A wrong guess at a live code also costs
// one attempt and one unit of Guesses, which only time and [Codes.Unlock] give back.
func (c *Codes) Verify(ctx context.Context, t Target, typed string, also ...Request) error {
	return c.compare(ctx, "verify", store.Verify, t, typed, also)
}

// Check is [Codes.Verify], except that a right code stays live and keeps its
// attempts. A wrong one costs the same. It is for a code that is checked on one
// screen and used on the next, as in a password reset. Only Verify authorises.
func (c *Codes) Check(ctx context.Context, t Target, typed string, also ...Request) error {
	return c.compare(ctx, "check", store.Compare, t, typed, also)
}

func (c *Codes) compare(ctx context.Context, name string, op store.Op, t Target, typed string, also []Request) error {
	if err := c.usable(); err != nil {
		return err
	}
	call := c.begin(name, t)
	call.addRequests(ctx, also, call.limits.guesses)
	if call.err != nil {
		return call.end(ctx, call.err)
	}
	digits, err := otp.Read(typed, c.keys.Length)
	if err != nil {
		call.err = fmt.Errorf("%w: %w", ErrInvalid, err)
		return call.end(ctx, call.err)
	}
	if subtle.ConstantTimeCompare([]byte(digits), []byte(call.fixed)) == 1 {
		digits = fixedDigits
	}
	if err := call.ask(ctx, op, call.code(digits)); err != nil {
		return call.end(ctx, err)
	}
	switch state := call.decision.Code; state.Verdict {
	case store.Right:
		return call.end(ctx, nil)
	case store.Wrong:
		return call.end(ctx, &WrongCodeError{AttemptsLeft: int(state.Attempts)})
	default:
		return call.end(ctx, ErrNoCode)
	}
}

// Peek reports whether [Codes.Issue] would send now, and whether the target has a
// live code. It writes nothing, and a refusal is no error.
//
// The answer reveals the recipient's activity, such as a recent sign-in. Take
// care about showing it to strangers.
func (c *Codes) Peek(ctx context.Context, t Target, also ...Request) (CodeStatus, error) {
	if err := c.usable(); err != nil {
		return CodeStatus{}, err
	}
	call := c.begin("peek", t)
	call.addSendRequests(ctx, also)
	if call.err == nil {
		_ = call.ask(ctx, store.PeekCode, call.code("")) // a refusal is no error here
	}
	if call.err != nil {
		return CodeStatus{}, call.end(ctx, call.err)
	}
	state := call.decision.Code
	status := CodeStatus{
		Result: call.res, ExpiresIn: store.Duration(state.TTL), AttemptsLeft: int(state.Attempts),
		Trusted: call.limits == &c.trusted,
	}
	return status, call.end(ctx, nil)
}

// Usage is [Limiter.Usage] for a support desk. It shows what the recipient has used of
// Sends and Guesses, without and with a device token. An entry with a RetryAfter is a
// limit that refuses now, unless it is a shadow. It takes one round trip, and writes nothing.
// It leaves out the pause after a refund, and the extra requests of Issue.
//
// For a Codes named "login", each entry's Limiter is "login.sends", "login.guesses",
// "login.device.sends" or "login.device.guesses".
func (c *Codes) Usage(ctx context.Context, to string) ([]Usage, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	call := c.begin("usage", Target{To: to})
	call.addRequests(ctx, nil, c.everyone.sends, c.everyone.guesses, c.trusted.sends, c.trusted.guesses)
	var counters []engine.Usage
	if call.err == nil {
		counters, call.err = engine.ReadUsage(ctx, call.requests, &call.decision)
	}
	var all []Usage
	all = slices.Grow(all, len(counters))
	for i := range counters {
		u := usageOf(&counters[i])
		u.Limiter += c.suffixOf(counters[i].Limiter)
		all = append(all, u)
	}
	return all, call.end(ctx, call.err)
}

// suffixOf tells the limiters of Sends and Guesses apart in a Usage.
func (c *Codes) suffixOf(l *engine.Limiter) string {
	switch l {
	case c.everyone.sends:
		return ".sends"
	case c.everyone.guesses:
		return ".guesses"
	case c.trusted.sends:
		return ".device.sends"
	default:
		return ".device.guesses"
	}
}

// Unlock clears the recipient's Sends and Guesses, with and without a device token,
// for a support desk. Live codes stay, with the attempts they have left.
func (c *Codes) Unlock(ctx context.Context, to string) error {
	if err := c.usable(); err != nil {
		return err
	}
	call := c.begin("unlock", Target{To: to})
	call.addRequests(ctx, nil, append(c.everyone.all(), c.trusted.all()...)...)
	if call.err == nil {
		call.err = engine.ResetAll(ctx, call.requests)
	}
	return call.end(ctx, call.err)
}

const tokenLifetime = 180 * 24 * time.Hour

// Remember returns a device token for the recipient. Call it after a successful
// [Codes.Verify], keep the token in a long-lived cookie, and give it to
// [Codes.Device] when that browser or app comes back. It does no I/O.
//
// A token is signed with the first secret, holds no recipient, and is good for 180
// days by this host's clock. It is not a credential: a code is still needed.
// Removing a secret invalidates its tokens, and nothing else revokes one.
func (c *Codes) Remember(to string) (token string, err error) {
	if err := c.usable(); err != nil {
		return "", err
	}
	if to, err = c.setup.clean(to); err != nil {
		return "", err
	}
	return c.keys.Token(c.setup.name, to, time.Now().Add(tokenLifetime)), nil
}

// Device returns the same codes for a caller who presents a token from
// [Codes.Remember]. If the token is good for a call's recipient, that call uses a
// second set of the recipient's Sends and Guesses, which strangers cannot spend.
// Any other token is ignored, with no error.
//
// All of a recipient's tokens share the second set. So twice Sends must fit your
// provider's own cap, and whoever steals a token has twice the guesses. A code
// with a Session is one code in both sets. Without one, each set has its own.
func (c *Codes) Device(token string) *Codes {
	if c == nil {
		return nil
	}
	device := *c
	device.token = &token
	return &device
}
