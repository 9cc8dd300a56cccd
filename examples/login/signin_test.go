package main

import (
	"net/http"
	"net/url"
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
	assert.Contains(t, b.verify(number, s.lastCode()).text(), "signed in as "+number)
	assert.Contains(t, b.cookies, deviceCookie)
	assert.Contains(t, answered.get("/").text(), "signed in as", "if the first reply comes after all")
	b.post("/logout", "")
	assert.Contains(t, answered.get("/").text(), "Mobile number", "both taps made one session")
}

func TestAPlantedCookieHasOnlyTheCodesAttempts(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	planted := b.copy()
	answered := verifyAndLoseTheReply(t, b, s.lastCode())

	assert.NotContains(t, planted.get("/").text(), "signed in")
	assert.NotContains(t, planted.verify(number, "").text(), "signed in")
	for range 5 {
		assert.Contains(t, planted.verify(number, wrong(s.lastCode())).text(), "Wrong code")
	}
	assert.Contains(t, planted.verify(number, s.lastCode()).text(), "no longer good")
	assert.Contains(t, answered.get("/").text(), "signed in as")
}

func TestACodeIsUsedUpOnceTheBrowserHasItsNewCookie(t *testing.T) {
	for name, comeBack := range map[string]func(*browser){
		"for a page":  func(b *browser) { b.get("/") },
		"to sign out": func(b *browser) { b.post("/logout", "") },
	} {
		s := newSite(t)
		old := s.browser(home)
		old.send(number)
		code := s.lastCode()
		comeBack(verifyAndLoseTheReply(t, old, code))
		assert.Contains(t, old.verify(number, code).text(), "no longer good", name)

		s.Advance(time.Minute)
		old.send(number)
		assert.NotEqual(t, code, s.lastCode(), "a live code would be sent again")
	}
}
