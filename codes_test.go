package limiter_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

var (
	oldSecret, newSecret = []byte(strings.Repeat("old.", 8)), []byte(strings.Repeat("new.", 8))

	login = Target{To: "alice", Purpose: "login", Session: "cookie-of-alice"}
)

func buildCodes(t require.TestingT, pool Pool, cfg CodesConfig, opts ...Option) *Codes {
	if cfg.Secrets == nil {
		cfg.Secrets = [][]byte{oldSecret}
	}
	c, err := NewCodes(pool, "codes", cfg, append([]Option{WithTimeout(minute)}, opts...)...)
	require.NoError(t, err)
	return c
}

func issue(t require.TestingT, c *Codes, target Target, also ...Request) Code {
	code, err := c.Issue(ctx, target, also...)
	require.NoError(t, err)
	return code
}

// wrong returns digits that are not the code's.
func wrong(code Code) string {
	digits := []byte(code.Digits())
	digits[0] ^= 1
	return string(digits)
}

func attemptsLeft(t *testing.T, err error) int {
	var wrong *WrongCodeError
	require.ErrorAs(t, err, &wrong)
	return wrong.AttemptsLeft
}

func refusal(t *testing.T, err error) Result {
	var refused *RefusedError
	require.ErrorAs(t, err, &refused)
	return refused.Result
}

func refusedIssue(t *testing.T, c *Codes, target Target, also ...Request) Result {
	code, err := c.Issue(ctx, target, also...)
	assert.Zero(t, code)
	return refusal(t, err)
}

var noSendLimit = Policy{Unlimited()}

func TestTheClassicSetUp(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		c, target := buildCodes(t, s.Pool(), CodesConfig{Sends: Policy{Window(5, minute)}}), Target{To: "alice"}
		assert.ErrorIs(t, c.Verify(ctx, target, "123456"), ErrNoCode)
		var code Code
		for send := range 5 {
			code = issue(t, c, target)
			assert.Equal(t, send == 4, code.ResendAfter == minute)
		}
		assert.Regexp(t, `^\d{6}$`, code.Digits())
		assert.Equal(t, 5*minute, code.ExpiresIn)
		assert.Equal(t, minute, refusedIssue(t, c, target).RetryAfter)

		s.Advance(5*minute - ms)
		assert.NoError(t, c.Verify(ctx, target, code.Digits()))
		assert.ErrorIs(t, c.Verify(ctx, target, code.Digits()), ErrNoCode)

		code = issue(t, c, target)
		s.Advance(5 * minute)
		assert.ErrorIs(t, c.Verify(ctx, target, code.Digits()), ErrNoCode)
	})
}

func TestGuessesAtOnceAreCountedExactly(t *testing.T) {
	onBothLive(t, func(t *testing.T, pool *redis.Pool) {
		instances := []*Codes{buildCodes(t, pool, CodesConfig{Sends: noSendLimit}), buildCodes(t, pool, CodesConfig{})}
		code := issue(t, instances[0], login)
		assert.Equal(t, 5, atOnce(100, func(i int) bool {
			err := instances[i%2].Verify(ctx, login, wrong(code))
			return !errors.Is(err, ErrNoCode) && assert.ErrorAs(t, err, new(*WrongCodeError))
		}))
		assert.ErrorIs(t, instances[0].Verify(ctx, login, code.Digits()), ErrNoCode)

		code = issue(t, instances[0], login)
		assert.Equal(t, 1, atOnce(50, func(i int) bool { return instances[i%2].Verify(ctx, login, code.Digits()) == nil }))
	})
}

func TestAResendKeepsTheDigitsAndTheAttempts(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		c := buildCodes(t, s.Pool(), CodesConfig{})
		first := issue(t, c, login)
		assert.Equal(t, minute, first.ResendAfter)
		s.Advance(61 * second)
		assert.Equal(t, first.Digits(), issue(t, c, login).Digits())
		assert.NoError(t, c.Verify(ctx, login, first.Digits()))

		s.Advance(minute)
		code := issue(t, c, login)
		for left := 4; left > 0; left-- {
			assert.Equal(t, left, attemptsLeft(t, c.Verify(ctx, login, wrong(code))))
		}
		s.Advance(minute)
		issue(t, c, login)
		assert.Zero(t, attemptsLeft(t, c.Verify(ctx, login, wrong(code))))
		assert.ErrorIs(t, c.Verify(ctx, login, code.Digits()), ErrNoCode)
	})
}

func TestNoCodeLivesBeyondTwiceItsTTL(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		c := buildCodes(t, s.Pool(), CodesConfig{Length: 10, Sends: noSendLimit})
		first := issue(t, c, login)
		s.Advance(5*minute - ms)
		assert.Equal(t, first.Digits(), issue(t, c, login).Digits())
		s.Advance(ms)
		assert.Equal(t, 4, attemptsLeft(t, c.Verify(ctx, login, wrong(first))), "the resend gave it a fresh TTL")
		assert.NotEqual(t, first.Digits(), issue(t, c, login).Digits())
		assert.Equal(t, 4, attemptsLeft(t, c.Verify(ctx, login, first.Digits())))
	})
}

func TestEachTargetHasItsOwnCode(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		c := buildCodes(t, s.Pool(), CodesConfig{Sends: noSendLimit})
		code := issue(t, c, login)
		for _, other := range []Target{
			{To: "alice", Purpose: "reset", Session: login.Session},
			{To: "alice", Purpose: "logi", Session: "n" + login.Session},
			{To: "alice", Purpose: "login"},
			{To: "bob", Purpose: "login", Session: login.Session},
		} {
			assert.ErrorIs(t, c.Verify(ctx, other, code.Digits()), ErrNoCode)
		}
		stranger := Target{To: "alice", Purpose: "login", Session: "stranger"}
		theirs := issue(t, c, stranger)
		for range 5 {
			attemptsLeft(t, c.Verify(ctx, stranger, wrong(theirs)))
		}
		assert.NoError(t, c.Verify(ctx, login, code.Digits()))
	})
}

func TestSpentGuessesLockTheRecipientUntilUnlock(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		c := buildCodes(t, s.Pool(), CodesConfig{Sends: Policy{Window(3, hour)}, Guesses: Policy{Window(3, hour).Named("guesses")}})
		namesake := build(t, s.Pool(), "codes", Policy{Window(3, hour)})
		code := issue(t, c, login)
		attemptsLeft(t, c.Verify(ctx, login, wrong(code)))
		require.NoError(t, c.Verify(ctx, login, code.Digits()))
		other := Target{To: "alice", Purpose: "reset"}
		code = issue(t, c, other)
		for range 2 {
			attemptsLeft(t, c.Verify(ctx, other, wrong(code)))
		}

		assert.Equal(t, "guesses", refusal(t, c.Verify(ctx, other, code.Digits())).Rule)
		assert.Equal(t, "guesses", refusedIssue(t, c, login).Rule)
		assert.Equal(t, 2, allow(t, namesake, "alice").Remaining)

		require.NoError(t, c.Unlock(ctx, "alice"))
		assert.Equal(t, 2, attemptsLeft(t, c.Verify(ctx, other, wrong(code))))
		assert.Equal(t, 2, peek(t, namesake, "alice").Remaining)
	})
}

func TestARefundGivesQuotaBackAndPauses(t *testing.T) {
	for name, wrap := range layouts {
		t.Run(name, func(t *testing.T) {
			onBoth(t, noon, func(t *testing.T, s store) {
				pool := wrap(s.Pool())
				c, ip := buildCodes(t, pool, CodesConfig{}), build(t, pool, "ip", Policy{Window(5, hour)})
				code := issue(t, c, login, ip.For("home"))
				require.NoError(t, code.Refund(ctx))
				for range 10 {
					res := refusedIssue(t, c, login, ip.For("home"))
					require.Equal(t, "refund", res.Rule)
					require.Equal(t, 5*second, res.RetryAfter)
				}
				assert.Equal(t, 5, peek(t, ip, "home").Remaining)

				s.Advance(5 * second)
				assert.Equal(t, code.Digits(), issue(t, c, login, ip.For("home")).Digits())
				require.NoError(t, code.Refund(ctx))
				assert.Equal(t, "cooldown", refusedIssue(t, c, login, ip.For("home")).Rule)
				assert.Equal(t, 4, peek(t, ip, "home").Remaining)
			})
		})
	}
}

func TestWhatVerifyChargesToAlso(t *testing.T) {
	for name, wrap := range layouts {
		t.Run(name, func(t *testing.T) {
			onBoth(t, noon, func(t *testing.T, s store) {
				pool := wrap(s.Pool())
				c, ip := buildCodes(t, pool, CodesConfig{}), build(t, pool, "ip", Policy{Window(2, hour)})
				home := ip.For("home")
				assert.ErrorIs(t, c.Verify(ctx, login, "123456", home), ErrNoCode)
				assert.Len(t, keys(t, s.Pool()), 1, "with no code, it is all that is charged")
				code := issue(t, c, login)
				assert.ErrorIs(t, c.Verify(ctx, login, code.Digits()[1:], home), ErrInvalid)
				assert.Equal(t, 4, attemptsLeft(t, c.Verify(ctx, login, wrong(code), home)))
				assert.Equal(t, "ip", refusal(t, c.Verify(ctx, login, code.Digits(), home)).Limiter)
				assert.Equal(t, "ip", refusedIssue(t, c, Target{To: "bob"}, home).Limiter)
				assert.ErrorIs(t, c.Verify(ctx, Target{To: "bob"}, "123456"), ErrNoCode)

				assert.Equal(t, 3, attemptsLeft(t, c.Verify(ctx, login, wrong(code))))
				assert.NoError(t, c.Verify(ctx, login, code.Digits(), ip.For("work")))
				assert.Equal(t, 1, peek(t, ip, "work").Remaining)
			})
		})
	}
}

func TestAPastedCodeVerifies(t *testing.T) {
	c := buildCodes(t, startEmbedded(t, noon).Pool(), CodesConfig{Sends: noSendLimit})
	for _, zero := range "0０٠۰०𝟘" {
		digits := strings.Map(func(r rune) rune { return zero + r - '0' }, issue(t, c, login).Digits())
		typed := []rune(digits)
		assert.NoError(t, c.Verify(ctx, login, "\u202a "+string(typed[:3])+"\u3000-"+string(typed[3:])+"\u200b\r\n"))
	}
}

func TestRotatingTheSecret(t *testing.T) {
	onBoth(t, noon, func(t *testing.T, s store) {
		with := func(secrets ...[]byte) *Codes { return buildCodes(t, s.Pool(), CodesConfig{Secrets: secrets}) }
		before, during, after := with(oldSecret), with(newSecret, oldSecret), with(newSecret)
		code := issue(t, before, login)
		assert.Equal(t, "cooldown", refusedIssue(t, after, login).Rule, "rotation resets no limit")
		assert.ErrorIs(t, after.Verify(ctx, login, code.Digits()), ErrNoCode)

		s.Advance(minute)
		assert.Equal(t, code.Digits(), issue(t, during, login).Digits())
		assert.NoError(t, during.Verify(ctx, login, code.Digits()))
		s.Advance(minute)
		assert.NoError(t, after.Verify(ctx, login, issue(t, during, login).Digits()))
	})
}

func TestNeitherRedisNorLogsShowACode(t *testing.T) {
	var seen bytes.Buffer
	logs := []*slog.Logger{slog.New(slog.NewJSONHandler(&seen, nil)), slog.New(slog.NewTextHandler(&seen, nil))}
	show := func(value any) {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
			fmt.Fprintf(&seen, verb, value)
		}
		for _, log := range logs {
			log.Info("shown", "value", value)
		}
		_ = json.NewEncoder(&seen).Encode(value)
	}
	server := redistest.Start(t)
	pool := &tap{Pool: server.Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		reply, err := run()
		fmt.Fprintf(&seen, "%s %s", args[1:], reply)
		return reply, err
	}}
	c := buildCodes(t, pool, CodesConfig{Length: 10}, WithObserver(func(_ context.Context, e Event) { show(e) }))
	code := issue(t, c, login)
	show(code)
	show(&code)
	show(struct{ code Code }{code})
	show(c)
	show(c.Verify(ctx, login, wrong(code)))
	show(c.Verify(ctx, login, code.Digits()+"x"))
	for _, key := range keys(t, server.Pool()) {
		fmt.Fprintf(&seen, "%s %s", key, server.Do("DUMP", key))
		assert.Positive(t, server.Do("PTTL", key))
	}
	require.NoError(t, c.Verify(ctx, login, code.Digits()))

	require.Contains(t, seen.String(), "rl:{codes:alice}:code.")
	for _, secret := range []string{code.Digits(), wrong(code), login.Session, string(oldSecret)} {
		assert.NotContains(t, seen.String(), secret)
	}
}

func TestOutOfMemoryGivesNoFreeGuesses(t *testing.T) {
	server := redistest.Start(t)
	c := buildCodes(t, server.Pool(), CodesConfig{})
	code := issue(t, c, login)
	server.Do("CONFIG", "SET", "maxmemory", "1")
	assert.ErrorIs(t, c.Verify(ctx, login, wrong(code)), ErrUnavailable)
	assert.ErrorIs(t, c.Verify(ctx, login, code.Digits()), ErrUnavailable)
}

func TestCodesNeverFailOpen(t *testing.T) {
	var ops []string
	pool := deadPool()
	c := buildCodes(t, pool, CodesConfig{}, WithObserver(func(_ context.Context, e Event) {
		assert.ErrorIs(t, e.Err, ErrUnavailable)
		ops = append(ops, e.Op+" "+e.Subject)
	}))
	open := build(t, pool, "ip", plenty, WithFailOpen()).For("home")
	_, err := c.Issue(ctx, login, open)
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.ErrorIs(t, c.Verify(ctx, login, "123456", open), ErrUnavailable)
	assert.ErrorIs(t, c.Unlock(ctx, "alice"), ErrUnavailable)
	assert.Equal(t, []string{"issue alice", "verify alice", "unlock alice"}, ops)
}

func TestNewCodesRejectsBadConfiguration(t *testing.T) {
	secrets := [][]byte{oldSecret}
	for want, cfg := range map[string]CodesConfig{
		"Secrets is required":   {},
		"Secrets[1] must have":  {Secrets: [][]byte{oldSecret, newSecret[1:]}},
		"Length must be":        {Secrets: secrets, Length: 11},
		"Guesses must be given": {Secrets: secrets, Length: 5},
		"TTL must be":           {Secrets: secrets, TTL: time.Duration(300)},
		"Attempts must be":      {Secrets: secrets, Attempts: -1},
		"Sends: a policy":       {Secrets: secrets, Sends: Policy{}},
		"Guesses: rule 1":       {Secrets: secrets, Guesses: Policy{Window(0, hour)}},
	} {
		_, err := NewCodes(noRedis(t), "codes", cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := NewCodes(noRedis(t), "codes", CodesConfig{Secrets: secrets}, WithFailOpen())
	assert.ErrorContains(t, err, "WithFailOpen")
}
