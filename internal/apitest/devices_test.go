package apitest

import (
	"encoding/base64"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/storetest"
	"github.com/limiter/limiter/memory"
)

func trusts(t *testing.T, c *Codes, token, to string) bool {
	return peekCode(t, c.Device(token), Target{To: to}).Trusted
}

func TestATokenIsBoundToTheNameTheRecipientAndASecret(t *testing.T) {
	pool := memory.NewPool()
	with := func(secrets ...[]byte) *Codes {
		return buildCodes(t, pool, CodesConfig{Secrets: secrets}, storetest.LowerCase())
	}
	token := remember(t, with(oldSecret), "Alice")
	assert.True(t, trusts(t, with(oldSecret), token, "ALICE"))
	assert.False(t, trusts(t, with(oldSecret), token, "bob"))
	assert.True(t, trusts(t, with(newSecret, oldSecret), token, "alice"))
	assert.False(t, trusts(t, with(newSecret), token, "alice"))
	assert.True(t, trusts(t, with(newSecret), remember(t, with(newSecret, oldSecret), "alice"), "alice"), "the first secret signs")
	assert.True(t, trusts(t, buildCodes(t, pool, CodesConfig{Length: 8}), token, "alice"), "only dropping a secret revokes a token")

	other, err := NewCodes(pool, "code", CodesConfig{Secrets: [][]byte{oldSecret}})
	require.NoError(t, err)
	assert.False(t, trusts(t, other, token, "alice"))
	assert.False(t, trusts(t, other, token, "salice"))
}

func TestATokenFitsACookieAndHoldsNoRecipient(t *testing.T) {
	to := strings.Repeat("+8613512345678", 30)
	token := remember(t, buildCodes(t, noRedis(t), CodesConfig{}), to)
	assert.Regexp(t, `^[\w.~-]{22,128}$`, token)
	decoded, _ := base64.RawURLEncoding.DecodeString(token)
	assert.NotContains(t, token+string(decoded), "13512345678")
}

func TestAnyOtherTokenIsAsNone(t *testing.T) {
	c := buildCodes(t, memory.NewPool(), CodesConfig{})
	token := remember(t, c, "alice")
	bad := []string{"", ".", "\x00\xff", token + "A", token + token, strings.Repeat("A", len(token)), strings.Repeat(token, 1<<14)}
	for i := range token {
		bad = append(bad, token[:i])
		for _, other := range "AQ_" {
			if changed := token[:i] + string(other) + token[i+1:]; changed != token && i < len(token)-1 { // the last has spare bits
				bad = append(bad, changed)
			}
		}
	}
	for _, token := range bad {
		assert.False(t, trusts(t, c, token, "alice"), "%.100q", token)
	}
	assert.False(t, trusts(t, c.Device(token), "", "alice"), "the last token counts")
	assert.True(t, trusts(t, c.Device("bad"), token, "alice"))
}

func TestATokenIsGoodFor180DaysByTheHostsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, _ := memoryAt(noon)
		c := buildCodes(t, pool, CodesConfig{})
		device := c.Device(remember(t, c, "alice"))
		time.Sleep(180*day - second)
		code := issue(t, device, login)
		assert.True(t, peekCode(t, device, login).Trusted)
		time.Sleep(2 * second)
		assert.False(t, peekCode(t, device, login).Trusted)
		assert.NoError(t, device.Verify(ctx, login, code.Digits()), "a code with a session outlives the token")
	})
}

func TestRememberRefusesABadRecipient(t *testing.T) {
	c := buildCodes(t, noRedis(t), CodesConfig{})
	for _, to := range []string{"", strings.Repeat("a", 513)} {
		token, err := c.Remember(to)
		assert.ErrorIs(t, err, ErrInvalid)
		assert.Empty(t, token)
	}
}
