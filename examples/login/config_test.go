package main

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

func TestWhiteSpaceAroundTheSecretIsIgnored(t *testing.T) {
	for _, text := range []string{string(secret), string(secret) + "\n", " " + string(secret) + "\r\n"} {
		got, err := readSecrets(text, "")
		require.NoError(t, err)
		assert.Equal(t, oneSecret, got)
	}
	for _, text := range []string{"\n", string(secret[1:]) + "\n"} {
		_, err := readSecrets(text, "")
		assert.ErrorContains(t, err, "LOGIN_SECRET must have at least 32 bytes")
	}
}

func TestAReviewerSignsInWithNoMessageUntilTheLastDayEnds(t *testing.T) {
	// The library judges the last day by this host's clock.
	until := func(d time.Duration) func(*config) {
		return func(cfg *config) {
			cfg.reviewer = "135 1234 5678, 246810, " + time.Now().Add(d).UTC().Format(time.DateOnly)
		}
	}
	s := newSite(t, until(time.Minute))
	for range 12 { // more than any other limit on sends
		b := s.browser(home)
		require.Equal(t, http.StatusOK, b.send(number).status)
		require.Contains(t, b.verify(number, "246810").text(), "signed in as")
	}
	assert.Empty(t, s.codes)

	s = newSite(t, until(-day))
	s.signIn(t, s.browser(home), number)
	assert.Len(t, s.codes, 1)
}

func TestABadFlagStopsTheStart(t *testing.T) {
	for _, c := range []struct{ countries, reviewer, want string }{
		{"CN,UK", "", `-countries: phone: an accepted country is unknown: entry 2 of only: use "GB"`},
		{"", "", "-countries"},
		{"CN", "13512345678", "-reviewer: it must be"},
		{"CN", "13512345678,24681,2027-01-31", "-reviewer: it must be"},
		{"CN", "13512345678,24681x,2027-01-31", "-reviewer: it must be"},
		{"CN", "13512345678,2027-01-31,246810", "-reviewer: it must be"},
		{"CN", "1351234567,246810,2027-01-31", "-reviewer: phone: the number is too short"},
	} {
		_, err := newApp(new(redis.Pool), config{secrets: oneSecret, countries: strings.Split(c.countries, ","), reviewer: c.reviewer})
		require.ErrorContains(t, err, c.want)
		assert.NotRegexp(t, "1351234|24681", err.Error())
	}
}

func TestRotatingTheCodeSecretsKeepsLimitsCodesAndDeviceTokens(t *testing.T) {
	s := newSite(t)
	restart := func(b *browser, list string) {
		var err error
		s.config.secrets, err = readSecrets(string(secret), list)
		require.NoError(t, err)
		b.app, err = newApp(s.Pool(), s.config)
		require.NoError(t, err)
	}
	b, newSecret := s.browser(home), strings.Repeat("n", 32)
	b.send(number)
	restart(b, newSecret+" ,\r\n"+string(secret)+",\n")
	assert.Equal(t, http.StatusTooManyRequests, b.send(number).status)
	assert.Contains(t, b.verify(number, s.lastCode()).text(), "signed in as")
	b.post("/logout", "")

	restart(b, newSecret)
	assert.Equal(t, http.StatusOK, b.send(number).status, "the new device token has its own cooldown")
	_, err := readSecrets(string(secret), newSecret+",short")
	assert.ErrorContains(t, err, "secret 2 of LOGIN_CODE_SECRETS must have at least 32 bytes")
}

func TestOneAddressCannotAskForTheReviewersCodeWithoutEnd(t *testing.T) {
	s := newSite(t, func(cfg *config) { cfg.reviewer = number + ",246810,2199-01-01" })
	for range 20 {
		require.Equal(t, http.StatusOK, s.browser(home).send(number).status)
	}
	keys := func() int {
		conn := s.Pool().Get()
		defer conn.Close()
		n, err := redis.Int(conn.Do("DBSIZE"))
		require.NoError(t, err)
		return n
	}
	before := keys()
	refused := s.browser(home).send(number)
	assert.Contains(t, refused.text(), cannotSend+" Try again in 60 min.")
	assert.Equal(t, before, keys())
	assert.Equal(t, http.StatusOK, s.browser(elsewhere).send(number).status)
}

func TestACapAboveWhatSlidingCountsWorks(t *testing.T) {
	l, err := limiter.New(memory.NewPool(), "caps", caps(func(string) float64 { return 50_000 }))
	require.NoError(t, err)
	res, err := l.Allow(t.Context(), "CN")
	require.NoError(t, err)
	assert.Equal(t, []string{"sliding", "window"}, []string{res.Rules[0].Rule, res.Rules[1].Rule})
	assert.Equal(t, capFor(50_000), res.Rules[1].Limit)
}

func TestAReverseProxyMustBeNamed(t *testing.T) {
	answer := func(proxies ...netip.Prefix) *httptest.ResponseRecorder {
		handler := newSite(t, func(cfg *config) { cfg.proxies = proxies }).first
		r, w := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
		r.RemoteAddr = "127.0.0.1:1234"
		r.Header.Set("X-Forwarded-For", "203.0.113.7")
		handler.ServeHTTP(w, r)
		return w
	}
	unnamed := answer()
	require.Equal(t, 500, unnamed.Code)
	require.Contains(t, unnamed.Body.String(), "ByIP")
	require.Equal(t, 200, answer(netip.MustParsePrefix("127.0.0.0/8")).Code)
}
