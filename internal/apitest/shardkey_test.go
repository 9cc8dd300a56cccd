package apitest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

// levels are an organisation, one of its teams, and an API key of that team.
var levels = []string{"acme", "acme/team", "acme/team/key"}

// A paidAPI has two limiters, whose shard key is the organisation.
type paidAPI struct{ tokens, calls *Limiter }

func newPaidAPI(t *testing.T, pool Pool, opts ...Option) paidAPI {
	opts = append(opts, byTenant())
	return paidAPI{build(t, pool, "tokens", plenty, opts...), build(t, pool, "calls", Policy{Concurrent(5, hour)}, opts...)}
}

func (api paidAPI) requests(cost int) (all []Request) {
	for _, level := range levels {
		all = append(all, api.tokens.For(level).Cost(cost), api.calls.For(level))
	}
	return all
}

func (api paidAPI) billed(t *testing.T) (tokens []int) {
	for _, level := range levels {
		tokens = append(tokens, usageOf(t, api.tokens, level)[0].Used)
	}
	return tokens
}

func TestEachCallForOneShardKeyIsOneScriptCall(t *testing.T) {
	for name, opts := range map[string][]Option{"plain": nil, "hashed": {WithHashedSubjects(oldSecret)}} {
		t.Run(name, func(t *testing.T) {
			countingCalls(t, func(t *testing.T, counted *tap) {
				pool := Sharded(crossSlot(counted))
				api, codes := newPaidAPI(t, pool, opts...), buildCodes(t, pool, CodesConfig{}, append(opts, byTenant())...)
				api.billed(t) // loads the script
				var settled, refunded Result
				var code Code
				for i, call := range []func(){
					func() { settled = admit(t, api.requests(10)...) },
					func() { refunded = admit(t, api.requests(10)...) },
					func() { assert.False(t, askAll(t, api.requests(million)...).Allowed) },
					func() { assert.NoError(t, settled.Settle(ctx, api.requests(7)...)) },
					func() { settled.Hold(ctx)() },
					func() { assert.NoError(t, refunded.Refund(ctx)) },
					func() { code = issue(t, codes, Target{To: "acme/ada"}, api.tokens.For("acme/team")) },
					func() { assert.NoError(t, code.Refund(ctx)) },
					func() { assert.NoError(t, Flush(ctx, pool)) }, // it deletes the markers of two subjects
				} {
					counted.calls.Store(0)
					call()
					assert.EqualValues(t, 1, counted.calls.Load(), i)
				}
				assert.Equal(t, []int{7, 7, 7}, api.billed(t))
			})
		})
	}
}

func TestTheRequestsOfAShardKeyAreChargedInThePlaceOfTheFirst(t *testing.T) {
	countingCalls(t, func(t *testing.T, counted *tap) {
		pool := Sharded(counted)
		tenants, global := build(t, pool, "tenant", plenty, byTenant()), build(t, pool, "global", plenty)
		codes := buildCodes(t, pool, CodesConfig{}, byTenant())
		peek(t, global, "all") // loads the script
		var firstKeys []string
		counted.around = func(args []any, run func() (any, error)) (any, error) {
			firstKeys = append(firstKeys, scriptKeys(args)[0])
			return run()
		}
		admit(t, tenants.For("acme/a"), global.For("all"), tenants.For("acme"))
		assert.Equal(t, []string{"rl:{acme}:shard", "rl:{global:all}:shard"}, firstKeys)

		firstKeys = nil
		issue(t, codes, Target{To: "acme/ada"}, tenants.For("acme"), global.For("all"))
		assert.Equal(t, []string{"rl:{global:all}:shard", "rl:{acme}:shard"}, firstKeys, "a code comes last")
	})
}

func TestQueuedCallsShareAScriptCallOnlyWithTheirOwnShardKeyAndPrefix(t *testing.T) {
	server := redistest.Start(t).Pool()
	peek(t, build(t, server, "test", plenty), "loads the script")
	scriptCalls := queuedTogether(t, crossSlot(unpooled(server)), func(pool Pool) (calls []func()) {
		for _, prefix := range []string{"rl", "rl2"} {
			for _, name := range []string{"one", "two"} {
				l := build(t, Sharded(pool), name, plenty, byTenant(), WithPrefix(prefix))
				for _, subject := range []string{"acme/a", "acme/b", "initech/a"} {
					calls = append(calls, func() { assert.Equal(t, million-1, allow(t, l, subject).Remaining) })
				}
			}
		}
		return calls
	}, func() {})
	assert.EqualValues(t, 4, scriptCalls)
}

func TestAFloodStarvesNoOtherSubjectOfItsShardKey(t *testing.T) {
	for name, others := range map[string][]string{"alone": nil, "with its organisation": {"acme"}} {
		t.Run(name, func(t *testing.T) {
			countingCalls(t, func(t *testing.T, pool *tap) {
				l := build(t, Sharded(distant(pool, 50*ms)), "test", Policy{Sliding(10_000, hour)}, byTenant(), WithTimeout(second))
				call := func(key string) error {
					requests := []Request{l.For(key).Cost(3000)} // one fills a batch
					for _, other := range others {
						requests = append(requests, l.For(other))
					}
					_, err := AllowAll(ctx, requests...)
					return err
				}
				var shed atomic.Int64
				var flood sync.WaitGroup
				for range 2000 {
					flood.Go(func() {
						if call("acme/flooder") != nil {
							shed.Add(1)
						}
					})
				}
				time.Sleep(200 * ms)
				assert.Less(t, timed(func() { assert.NoError(t, call("acme/quiet")) }), 200*ms)
				flood.Wait()
				assert.Greater(t, shed.Load(), int64(1000))
			})
		})
	}
}

func TestTheLevelsOfOneShardKeyAreSettledTogetherAndOnce(t *testing.T) {
	for name, fault := range updateFaults {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fake, pool *redis.Pool) {
				api := newPaidAPI(t, Sharded(pool), WithTimeout(second))
				cheaper, dearer, undone := admit(t, api.requests(4000)...), admit(t, api.requests(100)...), admit(t, api.requests(7)...)
				f.set(fault)
				require.ErrorIs(t, cheaper.Settle(ctx, api.requests(70)...), ErrUnavailable)
				require.ErrorIs(t, dearer.Settle(ctx, api.requests(300)...), ErrUnavailable)
				require.ErrorIs(t, undone.Refund(ctx), ErrUnavailable)
				time.Sleep(100 * ms) // between two rounds of repeats
				endOutage(f)
				require.NoError(t, Flush(ctx, pool))
				assert.Equal(t, []int{370, 370, 370}, api.billed(t))
			})
		})
	}
}

func TestBehindAProxyAllTheKeysOfAShardKeyAreOnOneShard(t *testing.T) {
	onProxy(t, 3, hangUp, func(t *testing.T, p *proxy, pool *redis.Pool) {
		api, codes := newPaidAPI(t, pool), buildCodes(t, pool, CodesConfig{}, byTenant())
		settled := admit(t, api.requests(10)...)
		require.NoError(t, settled.Settle(ctx, api.requests(7)...))
		require.NoError(t, codes.Verify(ctx, Target{To: "acme/ada"}, issue(t, codes, Target{To: "acme/ada"}).Digits()))
		require.NoError(t, Flush(ctx, pool))
		assert.Equal(t, []int{7, 7, 7}, api.billed(t))
		shardsInUse := func() (n int) {
			for _, shard := range p.shards {
				n += min(len(keys(t, shard)), 1)
				assert.NotRegexp(t, `\}:(shard|once)`, keys(t, shard))
			}
			return n
		}
		assert.Equal(t, 1, shardsInUse())

		for i := range 20 {
			allow(t, api.tokens, fmt.Sprint("tenant", i))
		}
		assert.Equal(t, 3, shardsInUse())
	})
}

func TestAProxysFirstKeyHasTheHashTagOfTheOthers(t *testing.T) {
	var sent []string
	pool := &tap{Pool: startEmbedded(t, noon).Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		sent = scriptKeys(args)
		return run()
	}}
	allow(t, build(t, Sharded(pool), "api", Policy{Window(5, minute)}, byTenant()), "}%/a")
	assert.Equal(t, []string{"rl:{%7D%25}:shard", "rl:{%7D%25}{api:%7D%25/a}:w60000"}, sent)
}

func TestEachSubjectOfAShardKeyHasItsOwnAllotment(t *testing.T) {
	countingCalls(t, func(t *testing.T, counted *tap) {
		pool := Sharded(crossSlot(counted))
		l := build(t, pool, "test", plenty, byTenant(), WithPrefetch())
		for range 1000 {
			admit(t, l.For("acme"), l.For("acme/a").Cost(2))
		}
		assert.Less(t, counted.calls.Load(), int64(100))
		require.NoError(t, Flush(ctx, pool))
		assert.Equal(t, 1000, usageOf(t, l, "acme")[0].Used)
		assert.Equal(t, 2000, usageOf(t, l, "acme/a")[0].Used)
	})
}

func TestTheSubjectsOfAShardKeyFallBackApart(t *testing.T) {
	l := build(t, deadPool(), "test", Policy{Window(4, hour)}, byTenant(), WithFallback(2))
	require.NoError(t, admit(t, l.For("acme"), l.For("acme/a").Cost(2)).Refund(ctx))
	admit(t, l.For("acme"), l.For("acme/a").Cost(2))
	assert.Equal(t, []int{1}, left(t, l, "acme"))
	assert.Equal(t, []int{0}, left(t, l, "acme/a"))
}

func TestTheShardKeyFunctionGetsOnlyValidNormalisedSubjects(t *testing.T) {
	var got []string
	note := WithShardKey(func(subject string) string {
		got = append(got, subject)
		return "key"
	})
	refuseBob := WithNormalizer(func(subject string) (string, error) {
		if subject == "bob" {
			return "", errors.New("not a subject")
		}
		return subject, nil
	})
	pool := memory.NewPool()
	l := build(t, pool, "test", plenty, note, storetest.LowerCase(), refuseBob, WithHashedSubjects(oldSecret))
	normalising, folding := buildCodes(t, pool, CodesConfig{}, note, storetest.LowerCase(), refuseBob), buildCodes(t, pool, CodesConfig{}, note)
	for _, invalid := range []string{"", "Bob", strings.Repeat("a", 513)} {
		_, err := l.Allow(ctx, invalid)
		require.ErrorIs(t, err, ErrInvalid)
		require.ErrorIs(t, normalising.Unlock(ctx, invalid), ErrInvalid)
	}
	allow(t, l, "Alice")
	issue(t, normalising, Target{To: "+1 555 CAROL"})
	issue(t, folding, Target{To: "+86 135 1234 5678"})
	assert.Equal(t, []string{"alice", "+1 555 carol", "+8613512345678"}, got)
}

func TestAShardKeyOfOver512BytesNeverReachesRedis(t *testing.T) {
	opts := []Option{storetest.FixedShardKey(strings.Repeat("secret", 86)[:513]), WithHashedSubjects(oldSecret)}
	l, codes := build(t, noRedis(t), "test", plenty, opts...), buildCodes(t, noRedis(t), CodesConfig{}, opts...)
	_, allowErr := l.Allow(ctx, "alice")
	_, issueErr := codes.Issue(ctx, login)
	_, usageErr := codes.Usage(ctx, "alice")
	for _, err := range []error{allowErr, issueErr, usageErr, l.Charge(ctx, "alice", 1), codes.Verify(ctx, login, "123456")} {
		require.ErrorIs(t, err, ErrInvalid)
		assert.ErrorContains(t, err, "a shard key must have at most 512 bytes, not 513")
		assert.NotContains(t, err.Error(), "secret")
	}
}
