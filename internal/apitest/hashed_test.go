package apitest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func TestRedisNeverSeesAHashedSubject(t *testing.T) {
	const number = "+8613512345678"
	var mu sync.Mutex
	var sent, told []string
	note := func(list *[]string, text string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, text)
	}
	server := startEmbedded(t, noon)
	pool := &tap{Pool: server.Pool(), around: func(args []any, run func() (any, error)) (any, error) {
		note(&sent, fmt.Sprintf("%s", args[1:]))
		return run()
	}}
	opts := []Option{WithHashedSubjects(newSecret), WithObserver(func(_ context.Context, e Event) { note(&told, e.Subject) })}
	l := build(t, pool, "codes", Policy{Concurrent(5, hour), Blocklist(), ruleOf(func(subject string, _ time.Time) Limit {
		note(&told, subject)
		return Window(9, hour)
	})}, opts...)
	res := waitFor(t, l.For(number))
	require.NoError(t, res.Settle(ctx, l.For(number).Cost(3)))
	res.Hold(ctx)()
	require.NoError(t, allow(t, l, number).Refund(ctx))
	require.NoError(t, errors.Join(l.Reset(ctx, number), l.Block(ctx, number, hour), l.Charge(ctx, number, 1)))

	c, target := buildCodes(t, pool, CodesConfig{}, opts...), Target{To: number}
	for _, c := range []*Codes{c, c.Device(remember(t, c, number))} {
		require.NoError(t, c.Unlock(ctx, number))
		code := issue(t, c, target)
		attemptsLeft(t, c.Check(ctx, target, wrong(code)))
		require.NoError(t, code.Refund(ctx))
		assert.Equal(t, 4, peekCode(t, c, target).AttemptsLeft)
	}

	assert.NotContains(t, strings.Join(sent, " "), number[3:])
	assert.NotContains(t, strings.Join(sent, " "), string(newSecret))
	assert.Equal(t, []string{number}, slices.Compact(told))
	var tags []string
	for _, key := range keys(t, server.Pool()) {
		tag, _, _ := strings.Cut(key, "}")
		tags = append(tags, tag)
	}
	assert.Greater(t, len(tags), 5)
	assert.Len(t, slices.Compact(tags), 1, "all of a subject's keys have one hash tag")
}

func TestAHashingSecretIsCopiedAndNeverPrinted(t *testing.T) {
	pool, secret := memory.NewPool(), bytes.Clone(newSecret)
	l := build(t, pool, "test", plenty, WithHashedSubjects(secret))
	clear(secret)
	res := allow(t, l, "alice")
	assert.Equal(t, 1, used(t, build(t, pool, "test", plenty, WithHashedSubjects(newSecret))))
	var seen bytes.Buffer
	for _, value := range []any{l, res, l.For("alice")} {
		show(&seen, value)
	}
	hides(t, seen.String(), string(newSecret))
}

func TestHashingIsSafeForManyCallers(t *testing.T) {
	l := build(t, memory.NewPool(), "test", Policy{Cooldown(hour)}, WithHashedSubjects(newSecret))
	assert.Equal(t, 100, atOnce(400, func(i int) bool { return allow(t, l, strings.Repeat("}", 512-i%100)).Allowed }))
}
