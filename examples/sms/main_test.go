package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/phone"
)

func TestTheDemonstrationShowsBothPolicies(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, "", nil))
	assert.Equal(t, 4, strings.Count(out.String(), "sent"))
	assert.Equal(t, 1, strings.Count(out.String(), "refused by window"))
	assert.Equal(t, 2, strings.Count(out.String(), "refused by cooldown"))
}

func TestRunsShareTheQuotaInRedis(t *testing.T) {
	server, err := embedded.StartAt(time.Date(2026, 1, 15, 4, 0, 0, 0, time.UTC))
	require.NoError(t, err)
	defer server.Close()

	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, server.URL(), []string{"13512345678"}))
	server.Advance(20500 * time.Millisecond)
	err = run(t.Context(), &out, server.URL(), []string{"4008123123", "+86 135 1234 5678"})
	assert.ErrorContains(t, err, "argument 1: phone:")
	assert.Equal(t, "+8613512345678  sent, 9 left today\n"+
		"+8613512345678  refused by cooldown, 9 left today, retry in 40s\n", out.String())
}

func TestNothingIsSentToAnotherCountry(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &out, "", []string{"+252 61 2345678", "+44 7400 123456"})
	assert.ErrorIs(t, err, phone.ErrCountry)
	assert.Empty(t, out.String())
}
