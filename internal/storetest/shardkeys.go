package storetest

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter" //nolint:revive,staticcheck // keeps the policies short, as in the other tests
)

// ByTenant is an option whose shard key is the subject's text before any slash.
func ByTenant() Option {
	return WithShardKey(func(subject string) string {
		tenant, _, _ := strings.Cut(subject, "/")
		return tenant
	})
}

// FixedShardKey is an option that gives all subjects one shard key.
func FixedShardKey(key string) Option { return WithShardKey(func(string) string { return key }) }

var shardKeyTests = tests{
	"the subjects of one shard key count apart, and are charged all or none": func(t *testing.T, s store) {
		org, key := Build(t, s.pool, "org", Policy{Window(3, hour)}, ByTenant()), Build(t, s.pool, "key", Policy{Bucket(1, hour, 2)}, ByTenant())
		for i, call := range []struct {
			key      string
			admitted bool
		}{{"acme/a", true}, {"acme/a", true}, {"acme/a", false}, {"acme/b", true}, {"acme/b", false}} {
			assert.Equal(t, call.admitted, Ask(t, key.For(call.key), org.For("acme")).Allowed, i)
		}
		assert.Equal(t, []int{0}, Left(t, key, "acme/a"))
		assert.Equal(t, []int{1}, Left(t, key, "acme/b"))
		assert.Equal(t, []int{3}, Left(t, org, "other"))
	},

	"a shard key starts from zero, and an empty one is the same as none": func(t *testing.T, s store) {
		policy := Policy{Window(5, hour), Blocklist()}
		plain := Build(t, s.pool, "test", policy)
		Admit(t, plain.For("alice"))
		require.NoError(t, plain.Block(ctx, "alice", hour))
		assert.Equal(t, []int{4, 0}, Left(t, Build(t, s.pool, "test", policy, FixedShardKey("")), "alice"))

		Admit(t, Build(t, s.pool, "test", policy, FixedShardKey("one")).For("alice").Cost(2))
		assert.Equal(t, []int{3}, Left(t, Build(t, s.pool, "test", policy, FixedShardKey("one")), "alice"))
		assert.Equal(t, []int{5}, Left(t, Build(t, s.pool, "test", policy, FixedShardKey("two")), "alice"))
		assert.Equal(t, []int{5}, Left(t, Build(t, s.pool, "other", policy, FixedShardKey("one")), "alice"))
	},

	"an empty shard key is not hashed": func(t *testing.T, s store) {
		policy, hashed := Policy{Window(5, hour)}, WithHashedSubjects(OldSecret)
		Admit(t, Build(t, s.pool, "test", policy, hashed).For("alice"))
		assert.Equal(t, []int{4}, Left(t, Build(t, s.pool, "test", policy, hashed, FixedShardKey("")), "alice"))
	},

	"a subject is not refunded what another of its shard key has paid": func(t *testing.T, s store) {
		l := Build(t, s.pool, "test", Policy{Daily(1, london).Shadow(), Sliding(1, hour).Shadow()}, ByTenant())
		Admit(t, l.For("acme/spent"))
		require.NoError(t, Admit(t, l.For("acme/spent"), l.For("acme/fresh")).Refund(ctx))
		assert.Equal(t, []int{0, 0}, Left(t, l, "acme/spent"))
		assert.Equal(t, []int{1, 1}, Left(t, l, "acme/fresh"))
	},

	"no two pairs of shard key and subject share a counter": func(t *testing.T, s store) {
		for _, pair := range [][2]string{
			{"", "ab"}, {"a", "b"}, {"a", "bc"}, {"ab", "c"}, {"", "\xff\x00\x01ab"}, {"", "\xff"}, {"", "\xff\x00\x00\xff"}, {"\xff", "\xff"},
			{"test:a", "b"}, {"", "a}{test:b"}, {"a}{test:b", "c"}, {"a", "b}{test:c"}, {"}", "a"}, {"%7D", "a"}, {"{", "a"}, {"\x00", "a"},
			{strings.Repeat("k", 512), "a"}, {strings.Repeat("k", 256), strings.Repeat("k", 256) + "a"},
		} {
			l := Build(t, s.pool, "test", Policy{Window(5, hour)}, FixedShardKey(pair[0]))
			Admit(t, l.For(pair[1]))
			assert.Equal(t, []int{4}, Left(t, l, pair[1]), "%q", pair)
		}
	},

	"every update finds the keys of a shard key": func(t *testing.T, s store) {
		for name, opts := range map[string][]Option{"plain": {ByTenant()}, "hashed": {ByTenant(), WithHashedSubjects(OldSecret)}} {
			l := Build(t, s.pool, name, Policy{Daily(10, london), Concurrent(5, hour), Blocklist()}, opts...)
			both := []Request{l.For("acme"), l.For("acme/a")}
			refunded, settled, stale := Admit(t, both...), Admit(t, both...), Admit(t, both...)
			require.NoError(t, refunded.Refund(ctx))
			require.NoError(t, settled.Settle(ctx, l.For("acme").Cost(4), l.For("acme/a").Cost(0)))
			settled.Hold(ctx)()
			assert.Equal(t, []int{5, 4}, Left(t, l, "acme"))
			assert.Equal(t, 1, UsageOf(t, l, "acme/a")[0].Used)

			require.NoError(t, errors.Join(l.Reset(ctx, "acme"), l.Charge(ctx, "acme", 2), l.Block(ctx, "acme/a", hour), stale.Refund(ctx)))
			assert.Equal(t, []int{8, 5}, Left(t, l, "acme"), "the reset came between the charge and its refund")
			assert.Equal(t, []int{10, 5, 0}, Left(t, l, "acme/a"))
			require.NoError(t, l.Unblock(ctx, "acme/a"))
			assert.Equal(t, []int{10, 5}, Left(t, l, "acme/a"))
		}
	},

	"after a change of shard key, a credit goes to the old key and an excess to the new": func(t *testing.T, s store) {
		policy := Policy{Window(100, hour)}
		old, changed := Build(t, s.pool, "test", policy, FixedShardKey("old")), Build(t, s.pool, "test", policy, FixedShardKey("new"))
		res := Admit(t, old.For("cheaper").Cost(10), old.For("dearer").Cost(10))
		require.NoError(t, res.Settle(ctx, changed.For("cheaper").Cost(3), changed.For("dearer").Cost(15)))
		assert.Equal(t, []int{97}, Left(t, old, "cheaper"))
		assert.Equal(t, []int{100}, Left(t, changed, "cheaper"))
		assert.Equal(t, []int{90}, Left(t, old, "dearer"))
		assert.Equal(t, []int{95}, Left(t, changed, "dearer"))
	},

	"one call can mix shard keys, prefixes and limiters with no shard key": func(t *testing.T, s store) {
		policy := Policy{Window(2, hour)}
		keyed, plain := Build(t, s.pool, "test", policy, ByTenant()), Build(t, s.pool, "test", policy)
		elsewhere := Build(t, s.pool, "test", policy, ByTenant(), WithPrefix("rl:other"))
		all := []Request{keyed.For("acme/a"), plain.For("acme/a"), keyed.For("initech"), elsewhere.For("acme/a"), keyed.For("acme/b").Cost(2)}
		res := Admit(t, all...)
		assert.False(t, Ask(t, all...).Allowed)
		for _, l := range []*Limiter{keyed, plain, elsewhere} {
			assert.Equal(t, []int{1}, Left(t, l, "acme/a"))
		}
		require.NoError(t, res.Refund(ctx))
		for _, l := range []*Limiter{keyed, plain, elsewhere} {
			assert.Equal(t, []int{2}, Left(t, l, "acme/a"))
		}
	},

	"codes keep their spellings, their pause, their second set and Unlock": func(t *testing.T, s store) {
		byDomain := WithShardKey(func(to string) string { return to[strings.Index(to, "@")+1:] })
		c := BuildCodes(t, s.pool, CodesConfig{}, byDomain)
		domain := Build(t, s.pool, "domain", Policy{Window(5, hour)}, byDomain)
		typed, folded := Target{To: "Ada@Example.com"}, Target{To: "ada@example.com"}
		code := Issue(t, c, typed, domain.For("example.com"))
		assert.Equal(t, "cooldown", refusedIssue(t, c, folded).Rule)
		assert.ErrorIs(t, c.Verify(ctx, folded, code.Digits()), ErrNoCode)
		assert.ErrorIs(t, BuildCodes(t, s.pool, CodesConfig{}).Verify(ctx, typed, code.Digits()), ErrNoCode, "it has no shard key")

		require.NoError(t, code.Refund(ctx))
		assert.Equal(t, []int{5}, Left(t, domain, "example.com"))
		assert.Equal(t, "refund", refusedIssue(t, c, typed).Rule)
		assert.True(t, PeekCode(t, c.Device(Remember(t, c, typed.To)), typed).Allowed)
		require.NoError(t, c.Unlock(ctx, folded.To))
		assert.True(t, Issue(t, c, typed).Resent)
		assert.NoError(t, c.Verify(ctx, typed, code.Digits()))
	},
}
