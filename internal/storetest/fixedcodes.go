package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

func fixedFor(to, digits string) Option {
	return WithFixedCodes(map[string]string{to: digits}, time.Now().Add(day))
}

var fixedCodeTests = tests{
	"Issue gives the digits, and skips Sends, the pause and also": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight, fixedFor("ALICE", "012345"), LowerCase())
		ip := Build(t, s.pool, "ip", Policy{Window(1, hour)})
		for range 3 {
			code := Issue(t, c, Target{To: "Alice"}, ip.For("home"))
			assert.Equal(t, "012345", code.Digits())
			assert.Equal(t, "alice", code.To)
			assert.True(t, code.Fixed)
			assert.Zero(t, code.ResendAfter)
			require.NoError(t, code.Refund(ctx))
		}
		assert.False(t, Issue(t, c, Target{To: "bob"}, ip.For("home")).Fixed)
		status := PeekCode(t, c, Target{To: "alice"}, ip.For("home"))
		assert.True(t, status.Allowed, "Issue would send")
		assert.Equal(t, 5*minute, status.ExpiresIn)
		Issue(t, c, Target{To: "alice"}, ip.For("home"))
		Issue(t, BuildCodes(t, s.pool, tight), Target{To: "alice"})
	},

	"Verify needs an Issue first": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{}, fixedFor("alice", "012345"))
		assert.ErrorIs(t, c.Verify(ctx, Login, "012345"), ErrNoCode)
		assert.False(t, Issue(t, c, Login).Resent)
		assert.ErrorIs(t, c.Verify(ctx, Target{To: "alice"}, "012345"), ErrNoCode)
		require.NoError(t, c.Check(ctx, Login, "012345"))
		require.NoError(t, c.Verify(ctx, Login, "012 345"))
		assert.ErrorIs(t, c.Verify(ctx, Login, "012345"), ErrNoCode)
		Issue(t, c, Login)
		s.advance(5 * minute)
		assert.ErrorIs(t, c.Verify(ctx, Login, "012345"), ErrNoCode)
	},

	"guesses are limited as ever": func(t *testing.T, s store) {
		c, ip := BuildCodes(t, s.pool, tight, fixedFor("alice", "012345")), Build(t, s.pool, "ip", Policy{Window(5, hour)})
		for left := 4; left > 2; left-- {
			assert.Equal(t, left, AttemptsLeft(t, c.Verify(ctx, Login, Wrong(Issue(t, c, Login)), ip.For("home"))))
		}
		assert.Equal(t, "guesses", Refusal(t, c.Verify(ctx, Login, "012345")).Rule)
		assert.Equal(t, "guesses", refusedIssue(t, c, Login).Rule)
		assert.Equal(t, []int{3}, Left(t, ip, "home"))
		assert.NoError(t, owner(t, c).Verify(ctx, Login, Issue(t, owner(t, c), Login).Digits()))
	},

	"every deployment gives digits that it verifies": func(t *testing.T, s store) {
		cfg := CodesConfig{Sends: noSendLimit}
		plain := BuildCodes(t, s.pool, cfg)
		one, another := BuildCodes(t, s.pool, cfg, fixedFor("alice", "111111")), BuildCodes(t, s.pool, cfg, fixedFor("alice", "222222"))
		for _, pair := range [][2]*Codes{{plain, one}, {one, plain}, {one, another}} {
			Issue(t, pair[0], Login)
			assert.NoError(t, pair[1].Verify(ctx, Login, Issue(t, pair[1], Login).Digits()))
		}
	},
}
