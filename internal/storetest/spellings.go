package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var spellingTests = tests{
	"spellings share their sends, also with hashed subjects": func(t *testing.T, s store) {
		for _, opts := range [][]Option{nil, {WithHashedSubjects(NewSecret)}} {
			c := BuildCodes(t, s.pool, tight, opts...)
			for first, second := range map[string]string{"Ada@example.com": "ada@example.com", "+8613512345678": "+86 135 1234 5678"} {
				assert.Equal(t, first, Issue(t, c, Target{To: first}).To)
				assert.Equal(t, "sends", refusedIssue(t, c, Target{To: second}).Rule)
				require.NoError(t, c.Unlock(ctx, " "+second))
				assert.Equal(t, second, Issue(t, c, Target{To: second}).To)
			}
		}
	},

	"spellings share their guesses, but not their codes or tokens": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, CodesConfig{Length: 10, Sends: noSendLimit, Guesses: Policy{Window(3, day)}})
		targets := []Target{{To: "ada@example.com"}, {To: "Ada@example.com"}, {To: "ADA@example.com"}}
		first := Issue(t, c, targets[0])
		assert.ErrorIs(t, c.Verify(ctx, targets[1], first.Digits()), ErrNoCode)
		assert.False(t, PeekCode(t, c.Device(Remember(t, c, targets[0].To)), targets[1]).Trusted)
		assert.True(t, PeekCode(t, c.Device(Remember(t, c, targets[1].To)), targets[1]).Trusted)
		for _, target := range targets[1:] {
			assert.False(t, Issue(t, c, target).Resent)
			assert.Equal(t, 4, AttemptsLeft(t, c.Verify(ctx, target, first.Digits())))
		}
		require.NoError(t, c.Check(ctx, targets[0], first.Digits()))
		assert.Equal(t, 4, AttemptsLeft(t, c.Verify(ctx, targets[0], Wrong(first))))
		Refusal(t, c.Verify(ctx, targets[0], first.Digits()))
	},

	"a normalizer alone says which spellings are one": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight, WithNormalizer(func(to string) (string, error) { return to, nil }))
		Issue(t, c, Target{To: "Ada@example.com"})
		Issue(t, c, Target{To: "ada@example.com"})
	},
}
