package limiter_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

var everyMinute = Policy{Cooldown(time.Minute)}

func TestNewRejectsABadName(t *testing.T) {
	for _, name := range []string{"a:b", strings.Repeat("a", 65)} {
		_, err := New(memory.NewPool(), name, everyMinute)
		assert.ErrorContains(t, err, "the name must be 1 to 64")
	}
}

func TestNewRejectsABadOption(t *testing.T) {
	for want, opt := range map[string]Option{
		"WithFallback":                         WithFallback(0),
		"WithHashedSubjects":                   WithHashedSubjects(nil),
		"32 bytes, not 31":                     WithHashedSubjects(make([]byte, 31)),
		"option 1 is nil":                      nil,
		"WithPrefix":                           WithPrefix("{x}"),
		"WithTimeout":                          WithTimeout(0),
		"WithShardKey":                         WithShardKey(nil),
		"WithNormalizer":                       WithNormalizer(nil),
		"WithObserver":                         WithObserver(nil),
		"WithRefusalCache: size must be from ": WithRefusalCache(0),
	} {
		_, err := New(memory.NewPool(), "test", everyMinute, opt)
		assert.ErrorContains(t, err, want)
	}
}

func TestFailingOpenAndFallingBackExcludeEachOther(t *testing.T) {
	for _, both := range [][]Option{{WithFailOpen(), WithFallback(1)}, {WithFallback(1), WithFailOpen()}} {
		_, err := New(memory.NewPool(), "test", everyMinute, both...)
		assert.ErrorContains(t, err, "WithFailOpen")
		assert.ErrorContains(t, err, "WithFallback")
	}
}

func TestPrefixAndNormalizer(t *testing.T) {
	server, pool := startRedis(t)
	errNoAt := errors.New("no @")
	l := storetest.Build(t, pool, "mail", Policy{Cooldown(time.Hour)}, WithPrefix("rl:eu"), WithNormalizer(func(to string) (string, error) {
		if !strings.Contains(to, "@") {
			return "", errNoAt
		}
		return strings.ToLower(to), nil
	}))
	assert.True(t, storetest.Allow(t, l, "Ann@example.com").Allowed)
	assert.False(t, storetest.Allow(t, l, "ann@EXAMPLE.com").Allowed)
	assert.Equal(t, []string{"rl:eu:{mail:ann@example.com}:c3600000"}, server.Keys())

	_, err := l.Allow(t.Context(), "ann")
	assert.ErrorIs(t, err, ErrInvalid)
	assert.ErrorIs(t, err, errNoAt)
	require.NoError(t, l.Reset(t.Context(), "ANN@example.com"))
	assert.True(t, storetest.Allow(t, l, "ann@example.com").Allowed)
}

func TestSeveralObserversAndNormalizersAllRunInOrder(t *testing.T) {
	var heard []string
	observer := func(name string) Option {
		return WithObserver(func(_ context.Context, e Event) { heard = append(heard, name+" "+e.Op+" "+e.Subject) })
	}
	adding := func(suffix string) Option {
		return WithNormalizer(func(subject string) (string, error) { return subject + suffix, nil })
	}
	l, err := New(memory.NewPool(), "test", everyMinute, observer("logs"), adding("1"), observer("metrics"), adding("2"))
	require.NoError(t, err)
	require.NoError(t, storetest.Allow(t, l, "ada").Refund(t.Context()))
	assert.Equal(t, []string{"logs allow ada12", "metrics allow ada12", "logs refund ada12", "metrics refund ada12"}, heard)
}
