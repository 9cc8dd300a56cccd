package apitest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/testbytes"
	"github.com/limiter/limiter/memory"
)

var noSendLimit = Policy{Unlimited()}

func TestAPastedCodeVerifies(t *testing.T) {
	c := buildCodes(t, startEmbedded(t, noon).Pool(), CodesConfig{Sends: noSendLimit})
	for _, zero := range "0０٠۰०𝟘" {
		digits := strings.Map(func(r rune) rune { return zero + r - '0' }, issue(t, c, login).Digits())
		typed := []rune(digits)
		assert.NoError(t, c.Verify(ctx, login, "\u202a "+string(typed[:3])+"\u3000-"+string(typed[3:])+"\u200b\r\n"))
	}
}

// show writes a value in every way that a program might.
func show(w io.Writer, value any) {
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x"} {
		fmt.Fprintf(w, verb, value)
	}
	for _, handler := range []slog.Handler{slog.NewJSONHandler(w, nil), slog.NewTextHandler(w, nil)} {
		slog.New(handler).Info("shown", "value", value)
	}
	_ = json.NewEncoder(w).Encode(value)
}

// hides asserts that a text has none of the secrets, as text or as bytes.
func hides(t *testing.T, text string, secrets ...string) {
	for _, secret := range secrets {
		for _, form := range []string{secret, fmt.Sprintf("%x", secret), strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")} {
			assert.False(t, strings.Contains(text, form), "%s is shown as %s", secret, form)
		}
	}
}

func TestNeitherRedisNorLogsShowACode(t *testing.T) {
	var seen bytes.Buffer
	server := redistest.Start(t)
	pool := &tap{Pool: server.Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		reply, err := run()
		fmt.Fprintf(&seen, "%s %s", args[1:], reply)
		return reply, err
	}}
	const fixed = "9081726354"
	c := buildCodes(t, pool, CodesConfig{Length: 10}, WithObserver(func(_ context.Context, e Event) { show(&seen, e) }),
		WithFixedCodes(map[string]string{"reviewer": fixed}, time.Now().Add(day)), WithHashedSubjects(newSecret))
	secrets := []string{login.Session, string(oldSecret), string(newSecret)}
	for _, target := range []Target{login, {To: "reviewer"}} {
		token := remember(t, c, target.To)
		device := c.Device(token)
		code := issue(t, device, target)
		secrets = append(secrets, token, code.Digits(), wrong(code))
		for _, value := range []any{
			code, &code, struct{ code Code }{code}, c, device, peekCode(t, device, target),
			device.Verify(ctx, target, wrong(code)), device.Check(ctx, target, code.Digits()+"x"),
		} {
			show(&seen, value)
		}
		for _, key := range keys(t, server.Pool()) {
			fmt.Fprintf(&seen, "%s %s", key, server.Do("DUMP", key))
		}
		require.NoError(t, device.Verify(ctx, target, code.Digits()))
	}
	require.Contains(t, seen.String(), "}:code.")
	require.Contains(t, secrets, fixed)
	hides(t, seen.String(), secrets...)
}

func TestOutOfMemoryGivesNoFreeGuesses(t *testing.T) {
	server := redistest.Start(t)
	c := buildCodes(t, server.Pool(), CodesConfig{})
	code := issue(t, c, login)
	server.Do("CONFIG", "SET", "maxmemory", "1")
	for _, typed := range []string{wrong(code), code.Digits()} {
		assert.ErrorIs(t, c.Verify(ctx, login, typed), ErrUnavailable)
		assert.ErrorIs(t, c.Check(ctx, login, typed), ErrUnavailable)
	}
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
	assert.ErrorIs(t, c.Check(ctx, login, "123456", open), ErrUnavailable)
	status, err := c.Peek(ctx, login, open)
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.False(t, status.Allowed)
	assert.Equal(t, []string{"issue alice", "verify alice", "unlock alice", "check alice", "peek alice"}, ops)
}

func TestCodesTakeNoSlots(t *testing.T) {
	pool := noRedis(t)
	c := buildCodes(t, pool, CodesConfig{})
	for _, rule := range []Rule{Concurrent(1, hour), hidden(Concurrent(1, hour).Named("calls")), Concurrent(1, hour).Shadow()} {
		also := build(t, pool, "ip", Policy{rule}).For("home")
		_, issueErr := c.Issue(ctx, login, also)
		_, peekErr := c.Peek(ctx, login, also)
		for _, err := range []error{issueErr, peekErr, c.Verify(ctx, login, "123456", also), c.Check(ctx, login, "123456", also)} {
			assert.ErrorIs(t, err, ErrInvalid)
			assert.ErrorContains(t, err, "Concurrent")
		}
	}
	for want, limit := range map[string]Limit{"Concurrent": Concurrent(1, hour), "Blocklist": Blocklist()} {
		_, err := buildCodes(t, pool, CodesConfig{Sends: Policy{hidden(limit)}}).Issue(ctx, login)
		assert.ErrorContains(t, err, want)
	}
}

func TestFixedCodesEndByTheHostsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, _ := memoryAt(noon)
		fixed := map[string]string{"alice": "0123456789"}
		opt := WithFixedCodes(fixed, time.Now().Add(minute))
		c := buildCodes(t, pool, CodesConfig{Length: 10}, opt)
		clear(fixed)
		time.Sleep(minute - ms)
		require.Equal(t, "0123456789", issue(t, c, login).Digits())
		require.NoError(t, c.Check(ctx, login, "0123456789"))

		time.Sleep(ms)
		assert.ErrorIs(t, c.Verify(ctx, login, "0123456789"), ErrNoCode)
		code := issue(t, c, login)
		assert.False(t, code.Fixed)
		assert.Equal(t, minute, code.ResendAfter)
		attemptsLeft(t, c.Verify(ctx, login, "0123456789"))
		assert.NoError(t, c.Verify(ctx, login, code.Digits()))
	})
}

func TestABadFixedCodeStopsTheStartAndIsNotQuoted(t *testing.T) {
	normalize := WithNormalizer(func(to string) (string, error) {
		if !strings.HasPrefix(to, "+") {
			return "", fmt.Errorf("%q has no country code", to)
		}
		return strings.ReplaceAll(to, " ", ""), nil
	})
	start := func(codes map[string]string, until time.Time) error {
		_, err := NewCodes(noRedis(t), "codes", CodesConfig{Secrets: [][]byte{oldSecret}}, WithFixedCodes(codes, until), normalize)
		return err
	}
	for name, codes := range map[string]map[string]string{
		"too short": {"+15550123": "98765"}, "too long": {"+15550123": "9876543"}, "no digits": {"+15550123": ""}, "a letter": {"+15550123": "98765x"},
		"refused": {"15550123": "987654"}, "no recipient": {"": "987654"}, "two codes": {"+15550123": "987654", "+1 5550123": "987650"},
	} {
		err := start(codes, noon)
		require.ErrorContains(t, err, "WithFixedCodes", name)
		hides(t, err.Error(), "5550123", "98765")
	}
	good := map[string]string{"+15550123": "987654"}
	assert.ErrorContains(t, start(good, time.Time{}), "until")
	assert.NoError(t, start(good, noon.AddDate(-10, 0, 0)))
	assert.NoError(t, start(nil, noon))
	_, err := New(noRedis(t), "test", plenty, WithFixedCodes(good, noon))
	assert.ErrorContains(t, err, "WithFixedCodes")
}

func TestTheRefundOfACodeIsObservedOnceByEachLimiter(t *testing.T) {
	var heard []string
	observe := WithObserver(func(_ context.Context, e Event) { heard = append(heard, e.Limiter+" "+e.Op+" "+e.Subject) })
	pool := memory.NewPool()
	code := issue(t, buildCodes(t, pool, CodesConfig{}, observe), login, build(t, pool, "ip", plenty, observe).For("home"))
	require.NoError(t, errors.Join(code.Refund(ctx), code.Refund(ctx)))
	assert.Equal(t, []string{"ip issue home", "codes issue alice", "ip refund home", "codes refund alice"}, heard)
}

func TestOnlyTheKeysHaveTheFoldedSpelling(t *testing.T) {
	const given = "Ada@Example.com"
	var seen []string
	sends := Policy{ruleOf(func(to string, _ time.Time) Limit {
		seen = append(seen, to)
		return Window(1, hour)
	})}
	s := startEmbedded(t, noon)
	c := buildCodes(t, s.Pool(), CodesConfig{Sends: sends}, WithObserver(func(_ context.Context, e Event) { seen = append(seen, e.Subject) }))
	seen = append(seen, issue(t, c, Target{To: given}).To)
	assert.Equal(t, []string{given, given, given}, seen)
	assert.ElementsMatch(t, []string{
		"rl:{codes:ada@example.com}:send.w3600000", "rl:{codes:ada@example.com}:code.MIF8X5p3qLVYKwNwd894Ye0Q",
	}, keys(t, s.Pool()))
}

// Without the secret, nobody can try phone numbers against the name of a code's key.
func TestTheKeyOfASpellingsCodeDependsOnTheSecretOfHashedSubjects(t *testing.T) {
	names := map[string]bool{}
	for _, secret := range [][]byte{oldSecret, newSecret} {
		s := startEmbedded(t, noon)
		issue(t, buildCodes(t, s.Pool(), CodesConfig{Sends: Policy{Unlimited()}}, WithHashedSubjects(secret)), Target{To: "+86 135 1234 5678"})
		_, name, _ := strings.Cut(keys(t, s.Pool())[0], "}:code.")
		names[name] = true
	}
	assert.Len(t, names, 2)
}

func TestALargePurposeOrSessionIsRefusedWithoutACopy(t *testing.T) {
	c := buildCodes(t, noRedis(t), CodesConfig{})
	large := strings.Repeat("a", 8<<20)
	for field, target := range map[string]Target{"Purpose": {To: "alice", Purpose: large}, "Session": {To: "alice", Session: large[:4097]}} {
		allocated := testbytes.Allocated(func() {
			_, issueErr := c.Issue(ctx, target)
			_, peekErr := c.Peek(ctx, target)
			for _, err := range []error{issueErr, peekErr, c.Verify(ctx, target, "123456"), c.Check(ctx, target, "123456")} {
				assert.ErrorIs(t, err, ErrInvalid)
				assert.ErrorContains(t, err, field)
			}
		})
		assert.Less(t, allocated, uint64(1<<20))
	}
	issue(t, buildCodes(t, memory.NewPool(), CodesConfig{}), Target{To: "alice", Purpose: large[:4096], Session: large[:4096]})
}

func TestTheUsageOfCodesIsOneRoundTripThatWritesNothing(t *testing.T) {
	s := startEmbedded(t, noon)
	pool := &tap{Pool: s.Pool()}
	var heard []Event
	c := buildCodes(t, Sharded(pool), CodesConfig{}, WithObserver(func(_ context.Context, e Event) { heard = append(heard, e) }))
	peekCode(t, c, login) // loads the script
	pool.calls.Store(0)
	usage, err := c.Usage(ctx, "alice")
	require.NoError(t, err)
	assert.Len(t, usage, 8)
	assert.EqualValues(t, 1, pool.calls.Load())
	assert.Empty(t, keys(t, s.Pool()))
	assert.Equal(t, []string{"codes", "usage", "alice"}, []string{heard[1].Limiter, heard[1].Op, heard[1].Subject})

	_, err = c.Usage(ctx, "")
	assert.ErrorIs(t, err, ErrInvalid)
	_, err = buildCodes(t, deadPool(), CodesConfig{}).Usage(ctx, "alice")
	assert.ErrorIs(t, err, ErrUnavailable)
}

func TestSeveralListsOfFixedCodesAllHold(t *testing.T) {
	tomorrow := time.Now().Add(day)
	c := buildCodes(t, memory.NewPool(), CodesConfig{},
		WithFixedCodes(map[string]string{"reviewer": "111111"}, tomorrow), WithFixedCodes(map[string]string{"tester": "222222"}, tomorrow))
	assert.Equal(t, "111111", issue(t, c, Target{To: "reviewer"}).Digits())
	assert.Equal(t, "222222", issue(t, c, Target{To: "tester"}).Digits())
}
