package storetest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

// owner returns the codes as a device that has signed in as alice sees them.
func owner(t *testing.T, c *Codes) *Codes { return c.Device(Remember(t, c, "alice")) }

var tight = CodesConfig{Sends: Policy{Window(1, hour).Named("sends")}, Guesses: Policy{Window(2, day).Named("guesses")}}

// spend uses up the sends and guesses of tight.
func spend(t *testing.T, c *Codes, session string) {
	target := Target{To: "alice", Session: session}
	code := Issue(t, c, target)
	for range 2 {
		AttemptsLeft(t, c.Verify(ctx, target, Wrong(code)))
	}
	assert.Equal(t, "guesses", refusedIssue(t, c, target).Rule)
}

var deviceTests = tests{
	"the owner signs in while a stranger has spent everything": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		spend(t, c, "stranger")
		device := owner(t, c)
		status := PeekCode(t, device, Login)
		assert.True(t, status.Allowed)
		assert.True(t, status.Trusted)
		code := Issue(t, device, Login)
		AttemptsLeft(t, device.Verify(ctx, Login, Wrong(code)))
		require.NoError(t, device.Check(ctx, Login, code.Digits()))
		require.NoError(t, device.Verify(ctx, Login, code.Digits()))
		assert.False(t, PeekCode(t, c, Login).Trusted, "Device does not change its receiver")
	},

	"all of a recipient's tokens share the second set": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		spend(t, owner(t, c), "phone")
		assert.Equal(t, "guesses", refusedIssue(t, owner(t, BuildCodes(t, s.pool, tight)), Login).Rule)
		Issue(t, c, Login)
	},

	"Usage shows which set is spent": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		spend(t, c, "stranger")
		s.advance(hour)
		Issue(t, owner(t, c), Login)
		usage, err := c.Usage(ctx, " alice")
		require.NoError(t, err)
		var lines []string
		for _, u := range usage {
			lines = append(lines, fmt.Sprint(u.Limiter, " ", u.Rule, ": ", u.Used, " of ", u.Limit, ", ", u.RetryAfter, u.ResetAfter))
		}
		assert.Equal(t, []string{
			"codes.sends sends: 0 of 1, 0s 0s",
			"codes.guesses guesses: 2 of 2, 23h0m0s 23h0m0s",
			"codes.device.sends sends: 1 of 1, 1h0m0s 1h0m0s",
			"codes.device.guesses guesses: 0 of 2, 0s 0s",
		}, lines)
	},

	"Unlock clears both sets, with or without a token": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		for i, desk := range []*Codes{c, owner(t, c)} {
			spend(t, c, fmt.Sprint("stranger", i))
			spend(t, owner(t, c), fmt.Sprint("thief", i))
			require.NoError(t, desk.Unlock(ctx, "alice"))
		}
		Issue(t, c, Login)
		Issue(t, owner(t, c), Login)
	},

	"each set has its own pause and refund": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		require.NoError(t, Issue(t, owner(t, c), Login).Refund(ctx))
		assert.Equal(t, "refund", refusedIssue(t, owner(t, c), Login).Rule)
		Issue(t, c, Login)
		s.advance(5 * second)
		Issue(t, owner(t, c), Login)
		assert.Equal(t, "sends", refusedIssue(t, c, Login).Rule)
	},

	"a code with a session is one code in both sets": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Sends: noSendLimit})
		device := owner(t, c)
		for _, pair := range [][2]*Codes{{c, device}, {device, c}} {
			code := Issue(t, pair[0], Login)
			assert.Equal(t, 4, AttemptsLeft(t, pair[0].Verify(ctx, Login, Wrong(code))))
			assert.Equal(t, 3, AttemptsLeft(t, pair[1].Verify(ctx, Login, Wrong(code))))
			assert.True(t, Issue(t, pair[1], Login).Resent)
			require.NoError(t, pair[1].Verify(ctx, Login, code.Digits()))
			assert.ErrorIs(t, pair[0].Verify(ctx, Login, code.Digits()), ErrNoCode)
		}
	},

	"without a session a stranger cannot end the owner's code": func(t *testing.T, s store) {
		c, target := BuildCodes(t, s.pool, CodesConfig{Length: 10, Attempts: 1}), Target{To: "alice", Purpose: "login"}
		device := owner(t, c)
		code := Issue(t, device, target)
		assert.ErrorIs(t, c.Verify(ctx, target, code.Digits()), ErrNoCode)
		assert.Zero(t, PeekCode(t, c, target).ExpiresIn)
		assert.False(t, Issue(t, c, target).Resent)
		assert.Zero(t, AttemptsLeft(t, c.Verify(ctx, target, code.Digits())))
		for _, session := range []string{"device", "device."} {
			assert.ErrorIs(t, c.Verify(ctx, Target{To: "alice", Purpose: "login", Session: session}, code.Digits()), ErrNoCode)
		}
		assert.NoError(t, device.Verify(ctx, target, code.Digits()))
	},

	"another recipient's token is as none": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight)
		spend(t, c, "stranger")
		assert.Equal(t, "guesses", refusedIssue(t, c.Device(Remember(t, c, "mallory")), Login).Rule)
	},
}
