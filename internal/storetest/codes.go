package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var codeTests = tests{
	"the classic set-up": func(t *testing.T, s store) {
		c, target := BuildCodes(t, s.pool, CodesConfig{Sends: Policy{Window(5, minute)}}), Target{To: "alice"}
		assert.ErrorIs(t, c.Verify(ctx, target, "123456"), ErrNoCode)
		var code Code
		for send := range 5 {
			code = Issue(t, c, target)
			assert.Equal(t, send == 4, code.ResendAfter == minute)
		}
		assert.Regexp(t, `^\d{6}$`, code.Digits())
		assert.Equal(t, 5*minute, code.ExpiresIn)
		assert.Equal(t, minute, refusedIssue(t, c, target).RetryAfter)

		s.advance(5*minute - ms)
		assert.NoError(t, c.Verify(ctx, target, code.Digits()))
		assert.ErrorIs(t, c.Verify(ctx, target, code.Digits()), ErrNoCode)

		code = Issue(t, c, target)
		s.advance(5 * minute)
		assert.ErrorIs(t, c.Verify(ctx, target, code.Digits()), ErrNoCode)
	},

	"simultaneous guesses are counted exactly": func(t *testing.T, s store) {
		instances := []*Codes{BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit}), BuildCodes(t, s.pool, CodesConfig{})}
		code := Issue(t, instances[0], Login)
		assert.Equal(t, 5, AtOnce(20, func(i int) bool {
			err := instances[i%2].Verify(ctx, Login, Wrong(code))
			return !errors.Is(err, ErrNoCode) && assert.ErrorAs(t, err, new(*WrongCodeError))
		}))
		assert.ErrorIs(t, instances[0].Verify(ctx, Login, code.Digits()), ErrNoCode)

		code = Issue(t, instances[0], Login)
		assert.Equal(t, 1, AtOnce(10, func(i int) bool { return instances[i%2].Verify(ctx, Login, code.Digits()) == nil }))
	},

	"a resend keeps the digits and the attempts": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{})
		first := Issue(t, c, Login)
		assert.Equal(t, minute, first.ResendAfter)
		s.advance(61 * second)
		assert.Equal(t, first.Digits(), Issue(t, c, Login).Digits())
		assert.NoError(t, c.Verify(ctx, Login, first.Digits()))

		s.advance(minute)
		code := Issue(t, c, Login)
		for left := 4; left > 0; left-- {
			assert.Equal(t, left, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code))))
		}
		s.advance(minute)
		Issue(t, c, Login)
		assert.Zero(t, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code))))
		assert.ErrorIs(t, c.Verify(ctx, Login, code.Digits()), ErrNoCode)
	},

	"no code lives beyond twice its TTL": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Length: 10, Sends: noSendLimit})
		first := Issue(t, c, Login)
		s.advance(5*minute - ms)
		assert.Equal(t, first.Digits(), Issue(t, c, Login).Digits())
		s.advance(ms)
		assert.Equal(t, 4, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(first))), "the resend gave it a fresh TTL")
		assert.NotEqual(t, first.Digits(), Issue(t, c, Login).Digits())
		assert.Equal(t, 4, AttemptsLeft(t, c.Verify(ctx, Login, first.Digits())))
	},

	"each target has its own code": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit})
		code := Issue(t, c, Login)
		for _, other := range []Target{
			{To: "alice", Purpose: "reset", Session: Login.Session},
			{To: "alice", Purpose: "logi", Session: "n" + Login.Session},
			{To: "alice", Purpose: "login"},
			{To: "bob", Purpose: "login", Session: Login.Session},
		} {
			assert.ErrorIs(t, c.Verify(ctx, other, code.Digits()), ErrNoCode)
		}
		stranger := Target{To: "alice", Purpose: "login", Session: "stranger"}
		theirs := Issue(t, c, stranger)
		for range 5 {
			AttemptsLeft(t, c.Verify(ctx, stranger, Wrong(theirs)))
		}
		assert.NoError(t, c.Verify(ctx, Login, code.Digits()))
	},

	"spent guesses lock the recipient until Unlock": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: Policy{Window(3, hour)}, Guesses: Policy{Window(3, hour).Named("guesses")}})
		namesake := Build(t, s.pool, "codes", Policy{Window(3, hour)})
		code := Issue(t, c, Login)
		AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code)))
		require.NoError(t, c.Verify(ctx, Login, code.Digits()))
		other := Target{To: "alice", Purpose: "reset"}
		code = Issue(t, c, other)
		for range 2 {
			AttemptsLeft(t, c.Verify(ctx, other, Wrong(code)))
		}

		assert.Equal(t, "guesses", Refusal(t, c.Verify(ctx, other, code.Digits())).Rule)
		assert.Equal(t, "guesses", refusedIssue(t, c, Login).Rule)
		assert.Equal(t, 2, Allow(t, namesake, "alice").Remaining)

		require.NoError(t, c.Unlock(ctx, "alice"))
		assert.Equal(t, 2, AttemptsLeft(t, c.Verify(ctx, other, Wrong(code))))
		assert.Equal(t, 2, Peek(t, namesake, "alice").Remaining)
	},

	"a refund gives quota back and pauses": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{}), Build(t, s.pool, "ip", Policy{Window(5, hour)})
		code := Issue(t, c, Login, ip.For("home"))
		require.NoError(t, code.Refund(ctx))
		for range 2 {
			res := refusedIssue(t, c, Login, ip.For("home"))
			require.Equal(t, "refund", res.Rule)
			require.Equal(t, 5*second, res.RetryAfter)
		}
		assert.Equal(t, 5, Peek(t, ip, "home").Remaining)

		s.advance(5 * second)
		assert.Equal(t, code.Digits(), Issue(t, c, Login, ip.For("home")).Digits())
		require.NoError(t, code.Refund(ctx))
		assert.Equal(t, "cooldown", refusedIssue(t, c, Login, ip.For("home")).Rule)
		assert.Equal(t, 4, Peek(t, ip, "home").Remaining)
	},

	"what Verify charges to also": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{}), Build(t, s.pool, "ip", Policy{Window(2, hour)})
		home := ip.For("home")
		assert.ErrorIs(t, c.Verify(ctx, Login, "123456", home), ErrNoCode)
		code := Issue(t, c, Login)
		assert.ErrorIs(t, c.Verify(ctx, Login, code.Digits()[1:], home), ErrInvalid)
		assert.Equal(t, 4, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code), home)))
		assert.Equal(t, "ip", Refusal(t, c.Verify(ctx, Login, code.Digits(), home)).Limiter)
		assert.Equal(t, "ip", refusedIssue(t, c, Target{To: "bob"}, home).Limiter)
		assert.ErrorIs(t, c.Verify(ctx, Target{To: "bob"}, "123456"), ErrNoCode)

		assert.Equal(t, 3, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code))))
		assert.NoError(t, c.Verify(ctx, Login, code.Digits(), ip.For("work")))
		assert.Equal(t, 1, Peek(t, ip, "work").Remaining)
	},

	"rotating the secret": func(t *testing.T, s store) {
		with := func(secrets ...[]byte) *Codes { return BuildCodes(t, s.pool, CodesConfig{Secrets: secrets}) }
		before, during, after := with(OldSecret), with(NewSecret, OldSecret), with(NewSecret)
		code := Issue(t, before, Login)
		assert.Equal(t, "cooldown", refusedIssue(t, after, Login).Rule, "rotation resets no limit")
		assert.ErrorIs(t, after.Verify(ctx, Login, code.Digits()), ErrNoCode)

		s.advance(minute)
		assert.Equal(t, code.Digits(), Issue(t, during, Login).Digits())
		assert.NoError(t, during.Verify(ctx, Login, code.Digits()))
		s.advance(minute)
		assert.NoError(t, after.Verify(ctx, Login, Issue(t, during, Login).Digits()))
	},

	"Resent says that an earlier Issue gave the digits": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit})
		first := Issue(t, c, Login)
		assert.False(t, first.Resent)
		assert.False(t, first.Fixed)
		s.advance(5*minute - ms)
		assert.True(t, Issue(t, c, Login).Resent)
		assert.False(t, Issue(t, c, Target{To: "alice"}).Resent)
		s.advance(ms)
		code := Issue(t, c, Login)
		assert.False(t, code.Resent)
		require.NoError(t, c.Verify(ctx, Login, code.Digits()))
		assert.False(t, Issue(t, c, Login).Resent)
	},

	"ResendAfter is when the same Issue would send again": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit})
		for want, limit := range map[time.Duration]Limit{
			5 * minute: Bucket(1, minute, 5), 3 * minute: Bucket(1, minute, 7), hour: Window(9, hour), day: Sliding(9, day),
			second: Cooldown(second), 30 * second: Backoff(hour, 30*second),
		} {
			also := Build(t, s.pool, want.String(), Policy{limit, Blocklist(), Cooldown(400 * day).Shadow()}).For("all").Cost(5)
			assert.Equal(t, want, Issue(t, c, Login, also).ResendAfter)
			assert.Equal(t, want, refusedIssue(t, c, Login, also).RetryAfter)
		}
		roomy := Build(t, s.pool, "roomy", Policy{Backoff(hour, 0, day), Window(10, hour)})
		assert.Zero(t, Issue(t, c, Login, roomy.For("all").Cost(5)).ResendAfter)
	},

	"ResendAfter counts the sliding units that must lapse": func(t *testing.T, s store) {
		c, budget := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit}), Build(t, s.pool, "budget", Policy{Sliding(5, hour)})
		for range 3 {
			Admit(t, budget.For("all"))
			s.advance(minute)
		}
		assert.Equal(t, 58*minute, Issue(t, c, Login, budget.For("all").Cost(2)).ResendAfter)
	},

	"sends and guesses can back off": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: Policy{Backoff(hour, second, minute)}, Guesses: Policy{Backoff(hour, 0, 10*second)}})
		assert.Equal(t, second, Issue(t, c, Login).ResendAfter)
		s.advance(second)
		code := Issue(t, c, Login)
		assert.Equal(t, minute, code.ResendAfter)
		AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code)))
		require.NoError(t, c.Check(ctx, Login, code.Digits()))
		AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code)))
		assert.Equal(t, 10*second, Refusal(t, c.Verify(ctx, Login, code.Digits())).RetryAfter)
		s.advance(10 * second)
		assert.NoError(t, c.Verify(ctx, Login, code.Digits()))
	},

	"a block in also stops a code": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit}), Build(t, s.pool, "ip", Policy{Blocklist()})
		code := Issue(t, c, Login, ip.For("home"))
		require.NoError(t, ip.Block(ctx, "home", hour))
		assert.Equal(t, "blocked", refusedIssue(t, c, Login, ip.For("home")).Rule)
		assert.Equal(t, "blocked", Refusal(t, c.Verify(ctx, Login, code.Digits(), ip.For("home"))).Rule)
		assert.NoError(t, c.Verify(ctx, Login, code.Digits()))
	},

	"a refund after Unlock credits no later send": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: Policy{Daily(1, london)}})
		code := Issue(t, c, Login)
		require.NoError(t, c.Unlock(ctx, "alice"))
		Issue(t, c, Login)
		require.NoError(t, code.Refund(ctx))
		assert.Equal(t, "daily", refusedIssue(t, c, Login).Rule)
	},

	"a refund gives back no guess": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit, Guesses: Policy{Window(2, hour)}})
		AttemptsLeft(t, c.Verify(ctx, Login, Wrong(Issue(t, c, Login))))
		require.NoError(t, Issue(t, c, Login).Refund(ctx))
		s.advance(5 * second)
		assert.Equal(t, 1, PeekCode(t, c, Login).Remaining)
	},

	"Check leaves a right code live, with its attempts and its expiry": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Attempts: 2, Guesses: Policy{Window(2, hour)}})
		assert.ErrorIs(t, c.Check(ctx, Login, "123456"), ErrNoCode)
		code := Issue(t, c, Login)
		assert.Equal(t, 1, AttemptsLeft(t, c.Check(ctx, Login, Wrong(code))))
		s.advance(minute)
		for range 3 {
			require.NoError(t, c.Check(ctx, Login, " "+code.Digits()+"\n"))
		}
		status := PeekCode(t, c, Login)
		assert.Equal(t, 1, status.AttemptsLeft)
		assert.Equal(t, 4*minute, status.ExpiresIn)
		require.NoError(t, c.Verify(ctx, Login, code.Digits()))
		assert.ErrorIs(t, c.Check(ctx, Login, code.Digits()), ErrNoCode)
	},

	"a wrong Check costs what a wrong Verify does": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Attempts: 2, Sends: noSendLimit, Guesses: Policy{Window(3, hour)}})
		code := Issue(t, c, Login)
		assert.Equal(t, 2, AtOnce(8, func(int) bool { return !errors.Is(c.Check(ctx, Login, Wrong(code)), ErrNoCode) }))
		assert.ErrorIs(t, c.Check(ctx, Login, code.Digits()), ErrNoCode)
		code = Issue(t, c, Login)
		assert.Equal(t, 1, AttemptsLeft(t, c.Check(ctx, Login, Wrong(code))))
		assert.Equal(t, hour, Refusal(t, c.Check(ctx, Login, code.Digits())).RetryAfter)
	},

	"a right Check pays also": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{}), Build(t, s.pool, "ip", Policy{Window(1, hour)})
		code := Issue(t, c, Login)
		assert.ErrorIs(t, c.Check(ctx, Login, "12x", ip.For("home")), ErrInvalid)
		require.NoError(t, c.Check(ctx, Login, code.Digits(), ip.For("home")))
		assert.Equal(t, "ip", Refusal(t, c.Check(ctx, Login, code.Digits(), ip.For("home"))).Limiter)
	},

	"Peek says what Issue would do, and writes nothing": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{}), Build(t, s.pool, "ip", Policy{Window(2, hour)})
		home := ip.For("home")
		status := PeekCode(t, c, Login, home)
		assert.True(t, status.Allowed)
		assert.Zero(t, status.ExpiresIn)
		assert.Zero(t, status.AttemptsLeft)
		assert.False(t, status.Trusted)

		code := Issue(t, c, Login, home)
		assert.False(t, code.Resent)
		AttemptsLeft(t, c.Verify(ctx, Login, Wrong(code)))
		s.advance(20 * second)
		status = PeekCode(t, c, Login, home)
		assert.False(t, status.Allowed)
		assert.Equal(t, 40*second, status.RetryAfter)
		assert.Equal(t, refusedIssue(t, c, Login, home).Rules, status.Rules)
		assert.Equal(t, 280*second, status.ExpiresIn)
		assert.Equal(t, 4, status.AttemptsLeft)
		assert.Zero(t, PeekCode(t, c, Target{To: "alice"}).ExpiresIn, "another target has no code")

		s.advance(40 * second)
		status = PeekCode(t, c, Login, home)
		require.True(t, status.Allowed)
		require.NoError(t, status.Refund(ctx))
		assert.Equal(t, []int{1}, Left(t, ip, "home"))
		s.advance(4 * minute)
		status = PeekCode(t, c, Login)
		assert.Zero(t, status.ExpiresIn)
		assert.Zero(t, status.AttemptsLeft)
	},

	"Peek shows the live code whichever limit refuses": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit}), Build(t, s.pool, "ip", Policy{Cooldown(hour)})
		code := Issue(t, c, Login, ip.For("home"))
		status := PeekCode(t, c, Login, ip.For("home"))
		assert.Equal(t, "ip", status.Limiter)
		assert.Equal(t, 5*minute, status.ExpiresIn)
		require.NoError(t, code.Refund(ctx))
		status = PeekCode(t, c, Login, ip.For("home"))
		assert.Equal(t, "refund", status.Rule)
		assert.Equal(t, 5, status.AttemptsLeft)

		rotated := BuildCodes(t, s.pool, CodesConfig{Secrets: [][]byte{NewSecret}})
		assert.Zero(t, PeekCode(t, rotated, Login).ExpiresIn, "a code whose secret is gone is not live")
	},
}
