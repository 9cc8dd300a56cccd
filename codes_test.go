package limiter_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func TestACodeIsSentOnceAMinuteAndVerifiesOnce(t *testing.T) {
	_, pool := startRedis(t)
	codes, err := NewCodes(pool, "login", CodesConfig{Secrets: [][]byte{randomSecret()}})
	require.NoError(t, err)
	target := Target{To: alice, Session: "cookie"}

	code, err := codes.Issue(t.Context(), target)
	require.NoError(t, err)
	assert.Regexp(t, `^\d{6}$`, code.Digits())

	_, err = codes.Issue(t.Context(), target)
	var refused *RefusedError
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, time.Minute, refused.Result.RetryAfter)

	assert.Equal(t, &WrongCodeError{AttemptsLeft: 4}, codes.Verify(t.Context(), target, storetest.Wrong(code)))
	assert.NoError(t, codes.Verify(t.Context(), target, code.Digits()))
	assert.ErrorIs(t, codes.Verify(t.Context(), target, code.Digits()), ErrNoCode)
}

func TestNewCodesRejectsBadConfiguration(t *testing.T) {
	secrets := [][]byte{storetest.OldSecret}
	for want, cfg := range map[string]CodesConfig{
		"Secrets is required":   {},
		"Secrets[1] must have":  {Secrets: [][]byte{storetest.OldSecret, storetest.NewSecret[1:]}},
		"Length must be":        {Secrets: secrets, Length: 11},
		"Guesses must be given": {Secrets: secrets, Length: 5},
		"TTL must be":           {Secrets: secrets, TTL: time.Duration(300)},
		"Attempts must be":      {Secrets: secrets, Attempts: -1},
		"Sends: a policy":       {Secrets: secrets, Sends: Policy{}},
		"Guesses: rule 1":       {Secrets: secrets, Guesses: Policy{Window(0, time.Hour)}},
		"Concurrent":            {Secrets: secrets, Sends: Policy{Concurrent(1, time.Hour).Named("calls")}},
		"Blocklist":             {Secrets: secrets, Guesses: Policy{Window(1, time.Hour), Blocklist().Shadow()}},
	} {
		_, err := NewCodes(memory.NewPool(), "codes", cfg)
		assert.ErrorContains(t, err, want)
	}
	for want, opt := range map[string]Option{"WithFailOpen": WithFailOpen(), "WithFallback": WithFallback(1), "WithPrefetch": WithPrefetch()} {
		_, err := NewCodes(memory.NewPool(), "codes", CodesConfig{Secrets: secrets}, opt)
		assert.ErrorContains(t, err, want)
	}
}
