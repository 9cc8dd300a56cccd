package browser

import (
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/integration/internal/harness"
)

func TestAStrangerCannotLockTheOwnerOut(t *testing.T) {
	site, server, clock := startLoginOnRedis(t)
	monitored := recordCommands(t, server)
	const number = "135 1234 5678"
	owner, stranger := startBrowser(t), startBrowser(t)
	ownerSignsIn := func() {
		owner.press("owner-sent", number+kb.Enter)
		require.Contains(t, owner.press("owner-in", site.nextCode()+kb.Enter), "signed in as +8613512345678")
		owner.visit("owner-out", chromedp.Click("#logout"))
	}
	owner.visit("owner-start", chromedp.Navigate(site.from("203.0.113.7", nil)))
	ownerSignsIn()

	// Four codes are what is left of the day's five sends, and their attempts are all 20 guesses.
	stranger.visit("stranger-start", chromedp.Navigate(site.from("198.51.100.9", nil)))
	for range 4 {
		clock.Advance(time.Hour)
		stranger.press("stranger-sent", number+kb.Enter)
		guess := harness.Mistype(site.nextCode())
		for range 5 {
			require.Contains(t, stranger.press("stranger-wrong", guess+kb.Enter), "Wrong code")
		}
		stranger.visit("stranger-back", chromedp.Click("#back"))
		stranger.eval("phone.value = ''")
	}
	// The sends are spent for another 20 hours, and the guesses for 21.
	assert.Contains(t, stranger.press("stranger-locked", number+kb.Enter), "Send a new code in 21 h 0 min")
	ownerSignsIn()

	commands := monitored()
	assert.Contains(t, commands, "login:session:")
	assert.Contains(t, commands, "login-trusted-range")
	assert.NotRegexp(t, `861351234|13512345678|135 1234`, commands)
}

// The example runs as in the README: with no flags, secret or Redis.
func TestSigningInThroughThePage(t *testing.T) {
	site := startLogin(t, nil)
	tab := startBrowser(t)
	assert.Contains(t, tab.visit("start", chromedp.Navigate(site.url)), "Mobile number")
	assert.Contains(t, tab.visit("sent", chromedp.SendKeys("#phone", "135 1234 5678"), chromedp.Click("#send")), "+86 135 1234 5678 (China)")
	const countdown = "document.querySelector('#resend:disabled').textContent"
	first := tab.eval(countdown)
	assert.Regexp(t, `Send again in \d+ s`, first)
	harness.Eventually(t, "the countdown moves", func() bool { return tab.eval(countdown) != first })

	code := site.nextCode()
	assert.Contains(t, tab.visit("wrong", chromedp.SendKeys("#code", harness.Mistype(code)), chromedp.Click("#verify")), "Attempts left: 4")
	assert.NotContains(t, tab.visit("reloaded", chromedp.Reload()), "Wrong code", "reloading spends no attempt")
	assert.Contains(t, tab.visit("right", chromedp.SendKeys("#code", code[:3]+" "+code[3:]), chromedp.DoubleClick("#verify")), "signed in as +8613512345678")
	assert.Empty(t, tab.eval("document.cookie"), "scripts cannot read the cookies")
	assert.Contains(t, tab.visit("again", chromedp.Navigate(site.url)), "signed in as")
	assert.Contains(t, tab.visit("out", chromedp.Click("#logout")), "Mobile number")
}

func TestRecoveringFromMistakesOnThePage(t *testing.T) {
	site, server, clock := startLoginOnRedis(t)
	var hang atomic.Bool
	hanging := make(chan struct{})
	url := site.from("203.0.113.7", func(res *http.Response) error {
		if hang.CompareAndSwap(true, false) {
			close(hanging)
			<-res.Request.Context().Done()
		}
		return nil
	})
	tab := startBrowser(t)
	tab.visit("start", chromedp.Navigate(url))

	// The caret is at the end of the number, so typing corrects it.
	assert.Contains(t, tab.press("too-short", "135 1234 567"+kb.Enter), "too short")
	assert.Contains(t, tab.press("mistyped", "9"+kb.Enter), "+86 135 1234 5679")
	site.nextCode()
	tab.press("back", kb.Tab+kb.Tab+kb.Enter)
	assert.Contains(t, tab.press("corrected", kb.Backspace+"8"+kb.Enter), "+86 135 1234 5678")
	site.nextCode()

	// An expired code stays on the page, and Enter asks for a new one.
	clock.Advance(10 * time.Minute)
	assert.Contains(t, tab.press("expired", "123456"+kb.Enter), "+86 135 1234 5678 (China) is no longer good")
	assert.Contains(t, tab.press("new-code", kb.Enter), "Use the newest message")
	code := site.nextCode()

	// In another tab, the person presses Stop during a slow send, and sends again.
	other := tab.newTab()
	other.visit("other-start", chromedp.Navigate(url))
	other.visit("other-back", chromedp.Click("#back"))
	other.eval("phone.value = '+44 7400 123456'")
	hang.Store(true)
	const clickSend = "(send.click(), send.textContent)"
	assert.Equal(t, "Sending…", other.eval(clickSend))
	<-hanging
	require.NoError(t, chromedp.Do(other.ctx, chromedp.Stop()))
	harness.Eventually(t, "the button is restored", func() bool { return other.eval("send.textContent") == "Send code" })
	early := other.visit("too-early", chromedp.Click("#send"))
	assert.Contains(t, early, "too early")
	assert.Len(t, regexp.MustCompile(`\d+ (s|min)\b`).FindAllString(early, -1), 1, "one wait")
	other.eval("Date.now = () => new Date().getTime() + 60000")
	harness.Eventually(t, "the wait ends", func() bool { return other.eval("resend.disabled") == "false" })
	assert.NotContains(t, other.eval("document.body.innerText"), "too early")

	// Each tab verifies its own number.
	assert.Contains(t, other.press("other-in", site.nextCode()+kb.Enter), "signed in as +447400123456")
	assert.Contains(t, tab.visit("first-in", chromedp.SendKeys("#code", code+kb.Enter)), "signed in as +8613512345678")

	server.Kill()
	assert.Contains(t, tab.visit("redis-down", chromedp.Reload()), "Something went wrong")
	assert.Contains(t, tab.visit("out-while-down", chromedp.Click("#logout")), "Mobile number")
}

func TestThePageExplainsNumbersWaitsAndGoingBack(t *testing.T) {
	site, _, _ := startLoginOnRedis(t)
	tab := startBrowser(t)
	tab.visit("start", chromedp.Navigate(site.from("203.0.113.7", nil)))
	send := func(tab browserTab, name, number string) string {
		tab.eval("phone.value = '" + number + "'")
		return tab.visit(name, chromedp.Click("#send"))
	}
	assert.Contains(t, send(tab, "guernsey", "+44 7911 123456"), "Guernsey")
	assert.Contains(t, send(tab, "no-country-code", "415 555 2671"), "read as a number in China")
	assert.Regexp(t, `\nOutside China, begin with \+.* read as a number in China`, send(tab, "british", "07400 123456"))
	assert.Contains(t, send(tab, "too-long", strings.Repeat("1", 5000)), "too long")

	assert.Contains(t, send(tab, "lasts", "135 1234 5678"), "A code lasts 5 minutes")
	code := site.nextCode()
	assert.Contains(t, tab.goBack("browser-back"), "Mobile number")
	assert.Regexp(t, `135 ?1234 ?5678$`, tab.eval("phone.value"))

	other := startBrowser(t)
	other.visit("other-start", chromedp.Navigate(site.from("198.51.100.9", nil)))
	wait := send(other, "cooldown", "135 1234 5678")
	assert.Regexp(t, `cannot send a code just now. Try again in \d+ s`, wait)
	assert.NotContains(t, wait, "Too many")

	// The code is still good, and Back works from the first form too.
	tab.visit("same-number", chromedp.Click("#send"))
	assert.Contains(t, tab.press("in", code+kb.Enter), "signed in as")
	other.visit("other-again", chromedp.Navigate(site.from("198.51.100.9", nil)))
	send(other, "other-sent", "136 1234 5678")
	assert.Contains(t, other.goBack("other-back"), "Mobile number")
	assert.Regexp(t, `136 ?1234 ?5678$`, other.eval("phone.value"))
}

func TestTappingSignInAgainWhileTheReplyIsSlow(t *testing.T) {
	site, _, _ := startLoginOnRedis(t)
	var answered atomic.Bool
	tab := startBrowser(t)
	tab.visit("start", chromedp.Navigate(site.from("203.0.113.7", func(res *http.Response) error {
		if res.Request.URL.Path == "/verify" && !answered.Swap(true) {
			<-res.Request.Context().Done() // the browser gives it up at the second tap
		}
		return nil
	})))
	tab.press("sent", "135 1234 5678"+kb.Enter)
	// The page ignores the taps of the first five seconds.
	tab.eval("code.value = '" + site.nextCode() + "', setInterval(() => verify.click(), 500)")
	tab.awaitText("signed in as +8613512345678")
}

func TestBackAfterSigningInShowsTheSignedInPage(t *testing.T) {
	site, _, clock := startLoginOnRedis(t)
	// Without no-store, Chromium restores old pages, as other browsers do even with it.
	for _, caching := range []string{"no-store", "no-cache"} {
		clock.Advance(time.Hour)
		tab := startBrowser(t)
		tab.visit("start", chromedp.Navigate(site.from("203.0.113.7", func(res *http.Response) error {
			res.Header.Set("Cache-Control", caching)
			return nil
		})))
		tab.press("mistyped", "135 1234 5679"+kb.Enter)
		site.nextCode()
		tab.visit("back", chromedp.Click("#back"))
		tab.press("sent", kb.Backspace+"8"+kb.Enter)
		require.Contains(t, tab.press("in", site.nextCode()+kb.Enter), "signed in as")

		for range 4 { // to the code page, the form, the other number's code page, and the first form
			tab.eval("document.querySelector('#user').textContent = '', setTimeout(() => history.back(), 100)")
			tab.awaitText("signed in as +8613512345678")
		}
	}
}

func TestAnAddressWithNoPageHasALinkHome(t *testing.T) {
	site := startLogin(t, nil)
	tab := startBrowser(t)
	for _, path := range []string{"/send", "/nothing"} {
		assert.Contains(t, tab.visit("no-page", chromedp.Navigate(site.url+path)), "There is no page here")
		assert.Contains(t, tab.visit("home", chromedp.Click("#home")), "Mobile number")
	}
}

func TestTheReviewerIsNotToldOfAMessage(t *testing.T) {
	site := startLogin(t, nil, "-reviewer", "+12015550123,246810,2199-01-01")
	tab := startBrowser(t)
	tab.visit("start", chromedp.Navigate(site.url))
	assert.NotContains(t, tab.press("reviewer", "+1 201 555 0123"+kb.Enter), "sent")
	assert.Contains(t, tab.press("in", "246810"+kb.Enter), "signed in as +12015550123")
}
