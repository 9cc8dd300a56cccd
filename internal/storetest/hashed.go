package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

var hashTests = tests{
	"each secret has its own counters and blocks": func(t *testing.T, s store) {
		policy := Policy{Window(5, hour), Blocklist()}
		hashed := Build(t, s.pool, "test", policy, WithHashedSubjects(OldSecret), LowerCase())
		Admit(t, hashed.For("Alice"))
		require.NoError(t, hashed.Block(ctx, "ALICE", hour))
		assert.Equal(t, []int{4, 0}, Left(t, Build(t, s.pool, "test", policy, WithHashedSubjects(OldSecret)), "alice"))
		assert.Equal(t, []int{5}, Left(t, hashed, "bob"))
		assert.Equal(t, []int{5}, Left(t, Build(t, s.pool, "test", policy, WithHashedSubjects(NewSecret)), "alice"))
		assert.Equal(t, []int{5}, Left(t, Build(t, s.pool, "test", policy), "alice"))
		require.NoError(t, hashed.Unblock(ctx, "alice"))
		assert.Equal(t, []int{4}, Left(t, hashed, "alice"))
	},

	"refunds, settlements, holds and resets find the hashed key": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Daily(10, london), Concurrent(5, hour)}, WithHashedSubjects(OldSecret))
		refunded, settled, stale := Admit(t, l.For("alice")), Admit(t, l.For("alice")), Admit(t, l.For("alice"))
		require.NoError(t, refunded.Refund(ctx))
		require.NoError(t, settled.Settle(ctx, l.For("alice").Cost(4)))
		settled.Hold(ctx)()
		assert.Equal(t, []int{5, 4}, Left(t, l, "alice"))
		require.NoError(t, l.Reset(ctx, "alice"))
		require.NoError(t, l.Charge(ctx, "alice", 2))
		require.NoError(t, stale.Refund(ctx))
		assert.Equal(t, []int{8, 5}, Left(t, l, "alice"))
	},

	"a hashed and a plain limiter of one name mix in a decision": func(t *testing.T, s store) {
		policy := Policy{Window(5, hour)}
		hashed, plain := Build(t, s.pool, "test", policy, WithHashedSubjects(OldSecret)), Build(t, s.pool, "test", policy)
		res := Admit(t, hashed.For("alice").Cost(2), plain.For("alice"))
		assert.Equal(t, []int{3}, Left(t, hashed, "alice"))
		require.NoError(t, res.Settle(ctx, plain.For("alice").Cost(5)))
		assert.Equal(t, []int{3}, Left(t, hashed, "alice"))
		assert.Equal(t, []int{0}, Left(t, plain, "alice"))
	},

	"codes keep their pause, their second set and Unlock": func(t *testing.T, s store) {
		c := BuildCodes(t, s.pool, tight, WithHashedSubjects(NewSecret))
		namesake := Build(t, s.pool, "codes", Policy{Window(5, hour)})
		code := Issue(t, c, Login, namesake.For("alice"))
		assert.Equal(t, "alice", code.To)
		require.NoError(t, code.Refund(ctx))
		assert.Equal(t, "refund", refusedIssue(t, c, Login).Rule)
		assert.Equal(t, []int{5}, Left(t, namesake, "alice"))
		spend(t, owner(t, c), "thief")
		require.NoError(t, c.Unlock(ctx, "alice"))
		assert.NoError(t, owner(t, c).Verify(ctx, Login, code.Digits()))
	},

	"hashing ends live codes, but not device tokens": func(t *testing.T, s store) {
		plain, hashed := BuildCodes(t, s.pool, tight), BuildCodes(t, s.pool, tight, WithHashedSubjects(NewSecret))
		assert.ErrorIs(t, hashed.Verify(ctx, Login, Issue(t, plain, Login).Digits()), ErrNoCode)
		assert.True(t, PeekCode(t, hashed.Device(Remember(t, plain, "alice")), Login).Trusted)
	},
}
