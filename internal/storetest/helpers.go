package storetest

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

// The exported names in this file also serve the root package's own tests.

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	day    = 24 * hour
)

var (
	// Noon is when most tests begin.
	Noon = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	// Login is the target of most codes.
	Login = Target{To: "alice", Purpose: "login", Session: "cookie-of-alice"}
	// OldSecret is the secret of BuildCodes.
	OldSecret = []byte(strings.Repeat("old.", 8))
	// NewSecret is another secret.
	NewSecret = []byte(strings.Repeat("new.", 8))

	ctx = context.Background()

	shanghai, newYork, london = Zone("Asia/Shanghai"), Zone("America/New_York"), Zone("Europe/London")

	noSendLimit = Policy{Unlimited()}
)

// Zone loads a time zone.
func Zone(name string) *time.Location {
	loc, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return loc
}

// patient adds a long timeout. A loaded machine may be slow, and only the tests of timeouts care.
func patient(opts []Option) []Option { return append([]Option{WithTimeout(minute)}, opts...) }

// Build makes a limiter.
func Build(t require.TestingT, pool Pool, name string, policy Policy, opts ...Option) *Limiter {
	l, err := New(pool, name, policy, patient(opts)...)
	require.NoError(t, err)
	return l
}

// Allow is an Allow that must give no error.
func Allow(t require.TestingT, l *Limiter, subject string) Result {
	res, err := l.Allow(ctx, subject)
	require.NoError(t, err)
	return res
}

// Peek is a Peek that must give no error.
func Peek(t require.TestingT, l *Limiter, subject string) Result {
	res, err := l.Peek(ctx, subject)
	require.NoError(t, err)
	return res
}

// Ask is an AllowAll that must give no error.
func Ask(t require.TestingT, reqs ...Request) Result {
	res, err := AllowAll(ctx, reqs...)
	require.NoError(t, err)
	return res
}

// Admit is an AllowAll that must admit.
func Admit(t require.TestingT, reqs ...Request) Result {
	res := Ask(t, reqs...)
	require.True(t, res.Allowed, "refused: %+v", res.Status)
	return res
}

// Left returns what remains of each of the subject's rules.
func Left(t require.TestingT, l *Limiter, subject string) (remaining []int) {
	for _, status := range Peek(t, l, subject).Rules {
		remaining = append(remaining, status.Remaining)
	}
	return remaining
}

// AtOnce runs n calls together, and counts those that return true.
func AtOnce(n int, call func(i int) bool) int {
	var count atomic.Int64
	var group sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		group.Go(func() {
			<-start
			if call(i) {
				count.Add(1)
			}
		})
	}
	close(start)
	group.Wait()
	return int(count.Load())
}

// RuleOf returns a rule that New cannot see into.
func RuleOf(f func(subject string, now time.Time) Limit) Rule {
	return RuleFunc(func(_ context.Context, subject string, now time.Time) (Limit, error) {
		return f(subject, now), nil
	})
}

// Hidden returns a RuleOf that always gives the limit.
func Hidden(l Limit) Rule { return RuleOf(func(string, time.Time) Limit { return l }) }

// LowerCase is an option that ignores the case of subjects.
func LowerCase() Option {
	return WithNormalizer(func(s string) (string, error) { return strings.ToLower(s), nil })
}

// BuildCodes makes a Codes named "codes".
func BuildCodes(t require.TestingT, pool Pool, cfg CodesConfig, opts ...Option) *Codes {
	if cfg.Secrets == nil {
		cfg.Secrets = [][]byte{OldSecret}
	}
	c, err := NewCodes(pool, "codes", cfg, patient(opts)...)
	require.NoError(t, err)
	return c
}

// Issue is an Issue that must give a code.
func Issue(t require.TestingT, c *Codes, target Target, also ...Request) Code {
	code, err := c.Issue(ctx, target, also...)
	require.NoError(t, err)
	return code
}

// PeekCode is a Codes.Peek that must give no error.
func PeekCode(t require.TestingT, c *Codes, target Target, also ...Request) CodeStatus {
	status, err := c.Peek(ctx, target, also...)
	require.NoError(t, err)
	return status
}

// Remember returns a device token.
func Remember(t require.TestingT, c *Codes, to string) string {
	token, err := c.Remember(to)
	require.NoError(t, err)
	return token
}

// Wrong returns digits that are not the code's.
func Wrong(code Code) string {
	digits := []byte(code.Digits())
	digits[0] ^= 1
	return string(digits)
}

// AttemptsLeft reads an error that must be a WrongCodeError.
func AttemptsLeft(t require.TestingT, err error) int {
	var wrong *WrongCodeError
	require.ErrorAs(t, err, &wrong)
	return wrong.AttemptsLeft
}

// Refusal reads an error that must be a RefusedError.
func Refusal(t require.TestingT, err error) Result {
	var refused *RefusedError
	require.ErrorAs(t, err, &refused)
	return refused.Result
}

func refusedIssue(t require.TestingT, c *Codes, target Target, also ...Request) Result {
	code, err := c.Issue(ctx, target, also...)
	assert.Zero(t, code)
	return Refusal(t, err)
}
