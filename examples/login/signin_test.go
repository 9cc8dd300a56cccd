package main

import (
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// verifyAndLoseTheReply returns the browser as it would be if the reply had come.
func verifyAndLoseTheReply(t *testing.T, b *browser, code string) *browser {
	t.Helper()
	answered := b.copy()
	w := answered.exchange(http.MethodPost, "/verify", url.Values{"phone": {number}, "code": {code}})
	require.Equal(t, http.StatusSeeOther, w.Code)
	return answered
}

func TestASecondTapSignsInAfterALostReply(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	answered := verifyAndLoseTheReply(t, b, s.lastCode())

	b.app = s.second
	assert.Contains(t, b.get("/").text(), "Enter your code", "after a reload")
	assert.Contains(t, b.verify(number, s.lastCode()+" ").text(), "signed in as "+number)
	assert.Contains(t, b.cookies, deviceCookie)
	assert.Contains(t, answered.get("/").text(), "signed in as", "if the first reply comes after all")
	b.post("/logout", "")
	assert.Contains(t, answered.get("/").text(), "Mobile number", "both taps made one session")
}

func TestAPlantedCookieHasFiveTriesAtTheDigits(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	planted := b.copy()
	answered := verifyAndLoseTheReply(t, b, s.lastCode())

	assert.NotContains(t, planted.get("/").text(), "signed in")
	for _, typed := range []string{"", "x", wrong(s.lastCode()), wrong(s.lastCode()), wrong(s.lastCode()), s.lastCode()} {
		assert.Equal(t, http.StatusBadRequest, planted.verify(number, typed).status)
	}
	assert.Contains(t, answered.get("/").text(), "signed in as")
}

func TestTheOldCookieAndTheDigitsStopWorking(t *testing.T) {
	for name, then := range map[string]func(s *site, answered *browser){
		"the reply arrives":    func(_ *site, b *browser) { b.get("/") },
		"the person signs out": func(_ *site, b *browser) { b.post("/logout", "") },
		"a code's life passes": func(s *site, _ *browser) { s.Advance(codeLife) },
	} {
		s := newSite(t)
		old := s.browser(home)
		old.send(number)
		code := s.lastCode()
		then(s, verifyAndLoseTheReply(t, old, code))
		assert.Contains(t, old.verify(number, code).text(), "no longer good", name)

		s.Advance(time.Minute)
		old.send(number)
		assert.NotEqual(t, code, s.lastCode(), "a live code would be sent again")
	}
}

func TestTwoTapsAtOnceBothSignIn(t *testing.T) {
	s := newSite(t)
	for i := range 10 {
		s.Advance(day)
		b := s.browser(home)
		b.send(number)
		taps := []*browser{b, b.copy()}
		taps[1].app = s.second
		var tapping sync.WaitGroup
		for _, tap := range taps {
			tapping.Go(func() { tap.exchange(http.MethodPost, "/verify", url.Values{"code": {s.lastCode()}}) })
		}
		tapping.Wait()
		for _, tap := range taps {
			require.Contains(t, tap.get("/").text(), "signed in as", i)
		}
	}
}

func TestASecondTapNeedsNoGuessOfTheIPAddress(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(otherNumber)
	for range 14 {
		b.verify(otherNumber, wrong(s.lastCode()))
	}
	b.send(number)
	verifyAndLoseTheReply(t, b, s.lastCode())
	assert.Contains(t, b.verify(number, s.lastCode()).text(), "signed in as")
}

func TestSigningOutWithTheOldCookieEndsItsLaterTaps(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	used, copied := s.lastCode(), b.copy()
	verifyAndLoseTheReply(t, b, used)
	b.post("/logout", "")

	s.Advance(time.Minute)
	copied.send(number)
	assert.Contains(t, copied.verify(number, used).text(), "Wrong code")
}
