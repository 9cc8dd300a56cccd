package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	number, otherNumber = "+8613512345678", "+8613612345678"
	home, elsewhere     = "192.0.2.1", "198.51.100.1"
	shown               = "+86 135 1234 5678 (China)" // number, on the code page
	cannotSend          = "We cannot send a code just now."
)

func TestASignInOnOneInstanceHoldsOnTheOther(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	assert.Contains(t, b.send("135 1234 5678").text(), "Send again in 60 s")
	before := b.copy()
	assert.Contains(t, b.verify(number, "12").text(), "6 digits")
	assert.Contains(t, b.verify(number, wrong(s.codes[0])).text(), "Attempts left: 4")
	assert.Contains(t, b.verify("", " "+s.codes[0]+"\n").text(), "signed in as", "a form with no number is for the latest")

	b.app = s.second
	assert.Contains(t, b.get("/").text(), "8613512345678")
	assert.Contains(t, before.get("/").text(), "Mobile number", "the token changed at sign-in")

	stolen := b.copy()
	assert.Contains(t, b.post("/logout", "").text(), "Mobile number")
	assert.Contains(t, stolen.get("/").text(), "Mobile number", "signing out ends the session in Redis")
}

func TestRedisHoldsNoNumberAndNoCookie(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	s.signIn(t, b, number)
	assert.Regexp(t, `^__Host-session=\w{26}; Path=/; HttpOnly; Secure; SameSite=Lax$`, b.cookies[sessionCookie].String())
	assert.Regexp(t, `^__Host-device=[\w-]+; Path=/; Max-Age=15552000; HttpOnly; Secure; SameSite=Lax$`, b.cookies[deviceCookie].String())

	conn := s.Pool().Get()
	defer conn.Close()
	keys, err := redis.Strings(conn.Do("KEYS", "*"))
	require.NoError(t, err)
	stored, err := redis.String(conn.Do("GET", sessionKey(b.cookies[sessionCookie].Value)))
	require.NoError(t, err)
	for _, private := range []string{"1351234", home, b.cookies[sessionCookie].Value} {
		assert.NotContains(t, fmt.Sprint(keys, stored), private)
	}

	s.Advance(sessionLife)
	assert.Contains(t, b.get("/").text(), "Mobile number")
}

func TestACodeWorksOnlyInItsBrowser(t *testing.T) {
	s := newSite(t)
	owner, stranger := s.browser(home), s.browser(elsewhere)
	owner.send(number)
	assert.Contains(t, stranger.verify(number, s.codes[0]).text(), "no longer good")
	s.Advance(time.Minute)
	stranger.send(number)
	for range 4 {
		stranger.verify(number, wrong(s.codes[1]))
	}
	assert.Contains(t, stranger.verify(number, wrong(s.codes[1])).text(), "no attempts left")
	assert.Contains(t, owner.verify(number, s.codes[0]).text(), "signed in as")
}

func TestBothSetsOfSendsFitAProvidersCap(t *testing.T) {
	s := newSite(t)
	owner, stranger := s.browser(home), s.browser(elsewhere)
	s.signIn(t, owner, number)
	owner.post("/logout", "")
	s.Advance(day)

	for _, b := range []*browser{stranger, owner} {
		s.codes = nil
		for tries := range 12 {
			b.send(number)
			if s.Advance(20 * time.Minute); tries == 2 {
				assert.Len(t, s.codes, 2, "in an hour")
			}
		}
		assert.Len(t, s.codes, 5, "in a day")
	}
}

func TestSendsAreLimitedByNumberRangeAndAddress(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	assert.Equal(t, http.StatusTooManyRequests, b.send("135-1234-5678").status)
	for i := range 20 {
		b.send(fmt.Sprintf("136%04d5678", i))
	}
	assert.Len(t, s.codes, 10, "from one IP address")

	s.codes = nil
	for i := range 20 {
		s.browser(fmt.Sprint("203.0.113.", i)).send(fmt.Sprintf("1371234%04d", i))
	}
	assert.Len(t, s.codes, 7, "to one range")
}

func TestAnAddressWithNoGuessesLeftIsSentNothing(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	for range 15 {
		b.verify(number, wrong(s.codes[0]))
	}
	assert.Contains(t, b.verify(number, s.codes[0]).text(), "Too many tries. Try again in 60 min.")
	refused := b.send(otherNumber)
	assert.Contains(t, refused.text(), cannotSend+" Try again in 60 min.")
	assert.Equal(t, "3600", refused.retryAfter)
	assert.Len(t, s.codes, 1)
	s.Advance(time.Hour)
	s.signIn(t, b, otherNumber)
}

func TestAskingTooEarlyShowsOneTrueWait(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	s.Advance(20 * time.Second)
	early := b.send(number)
	assert.Equal(t, "40", early.retryAfter)
	assert.Contains(t, early.text(), "Send again in 40 s")
	assert.Equal(t, 1, strings.Count(early.html, "data-wait"))

	s.Advance(40 * time.Second)
	assert.Contains(t, b.send(number).text(), "Send again in 59 min")
	s.Advance(59*time.Minute - time.Second)
	assert.Contains(t, b.send(number).text(), "Send a new code in 1 s")
	s.Advance(time.Second)
	assert.Equal(t, http.StatusOK, b.send(number).status)
}

func TestWaitsAreRoundedUp(t *testing.T) {
	for d, want := range map[time.Duration]string{
		time.Millisecond: "1 s", 90 * time.Second: "90 s", 91 * time.Second: "2 min", 119 * time.Minute: "119 min", day - 61*time.Second: "23 h 59 min",
	} {
		assert.Equal(t, want, wait(d).String())
	}
}

func TestADeadCodeOffersANewOne(t *testing.T) {
	for name, kill := range map[string]func(*site, *browser){
		"expired": func(s *site, _ *browser) { s.Advance(20 * time.Minute) },
		"out of attempts": func(s *site, b *browser) {
			for range 5 {
				b.verify(number, wrong(s.codes[0]))
			}
			s.Advance(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			b := s.browser(home)
			b.send(number)
			kill(s, b)
			for _, page := range []reply{b.get("/"), b.verify(number, s.codes[0])} {
				assert.Contains(t, page.text(), shown+" is no longer good")
				assert.Contains(t, page.text(), "Send a new code Use another number")
				assert.NotContains(t, page.text(), "Enter")
			}
			assert.Contains(t, b.send(number).text(), "Use the newest message")
			assert.Contains(t, b.verify(number, s.codes[1]).text(), "signed in as")
		})
	}
}

func TestAResendSaysThatTheCodeIsTheSame(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	assert.NotContains(t, b.send(number).html, `id="notice"`)
	s.Advance(time.Minute)
	assert.Contains(t, b.send(number).text(), "the same code")
	assert.Equal(t, s.codes[0], s.codes[1])
}

func TestGoingBackKeepsTheNumberAndItsCode(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	b.send(number)
	assert.Regexp(t, `id="phone".* value="&#43;8613512345678"`, b.post("/back", number).html)
	assert.Contains(t, b.get("/").text(), "Mobile number")
	b.send(otherNumber)
	assert.Contains(t, b.send(number).text(), "Enter your code")
	assert.Contains(t, b.verify("", s.codes[0]).text(), "signed in as")
	assert.Contains(t, b.get("/").text(), "8613512345678")
}

func TestEachTabVerifiesItsOwnNumber(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	first, second := b.send(number), b.send(otherNumber)
	assert.Contains(t, b.get(first.url).text(), shown, "after a reload")
	assert.NotContains(t, first.url, "135")
	assert.Contains(t, b.verify(number, s.codes[0]).text(), "signed in as "+number)
	assert.Contains(t, b.get(first.url).text(), "signed in as")
	assert.Contains(t, b.get(second.url).text(), "Enter your code")
	assert.Contains(t, b.verify(otherNumber, s.codes[1]).text(), "signed in as "+otherNumber)
	for _, index := range []string{"-1", "2", "x"} {
		assert.Contains(t, b.get("/?n="+index).text(), "signed in as")
	}
}

func TestOnlyARejectedMessageIsRefunded(t *testing.T) {
	for failure, sent := range map[error]int{errRejected: 2, errors.New("timed out"): 1} {
		s := newSite(t)
		b := s.browser(home)
		s.failure = failure
		assert.Equal(t, http.StatusBadGateway, b.send(number).status)
		assert.Equal(t, sent == 1, strings.Contains(b.get("/").text(), "Enter your code"), failure)
		assert.Equal(t, http.StatusTooManyRequests, b.send(number).status)
		s.failure = nil
		s.Advance(5 * time.Second)
		b.send(number)
		assert.Len(t, s.codes, sent, failure)
		assert.Contains(t, b.verify(number, s.codes[0]).text(), "signed in as", failure)
	}
}

func TestNothingIsSentForBadRequests(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	for _, typed := range []string{`"><script>alert(1)</script>`, "+44 7400 123456", "", strings.Repeat("1", 5000)} {
		page := b.send(typed)
		assert.Equal(t, http.StatusBadRequest, page.status)
		assert.NotContains(t, page.html, "<script>")
	}
	b.origin = "cross-site"
	assert.Equal(t, http.StatusForbidden, b.send(number).status)
	assert.Empty(t, s.codes)
}

func TestWhileRedisIsDown(t *testing.T) {
	s := newSite(t)
	signedIn, waiting := s.browser(home), s.browser(elsewhere)
	s.signIn(t, signedIn, number)
	waiting.send(otherNumber)
	require.NoError(t, s.Close())

	assert.Equal(t, http.StatusServiceUnavailable, waiting.send(number).status)
	assert.Len(t, s.codes, 2)
	assert.Contains(t, waiting.verify(otherNumber, s.codes[1]).text(), "6-digit code Something went wrong", "the form stays")

	assert.NotContains(t, signedIn.get("/").text(), "Mobile number", "that would look like being signed out")
	token := signedIn.cookies[sessionCookie].Value
	assert.Equal(t, http.StatusOK, signedIn.post("/logout", "").status)
	assert.NotEqual(t, token, signedIn.cookies[sessionCookie].Value)
	assert.Contains(t, signedIn.cookies, deviceCookie)
}

func TestAStrangerOnTheOwnersAddressCannotLockTheOwnerOut(t *testing.T) {
	for _, strangerHasToken := range []bool{false, true} {
		s := newSite(t)
		owner, stranger := s.browser(home), s.browser(home)
		s.signIn(t, owner, number)
		owner.post("/logout", "")
		if strangerHasToken {
			s.signIn(t, stranger, otherNumber)
			stranger.post("/logout", "")
		}
		s.Advance(day)

		for i := range 10 {
			stranger.send(otherNumber)
			stranger.send(fmt.Sprintf("137%04d5678", i))
		}
		for range 15 {
			stranger.verify(otherNumber, "000000")
			stranger.verify("+8613700005678", "000000")
		}
		require.Equal(t, http.StatusTooManyRequests, s.browser(home).send("+8613812345678").status, "the address is spent")
		s.signIn(t, owner, number)
	}
}

func TestBrowsersWithTokensHaveALimitForEachAddressToo(t *testing.T) {
	s := newSite(t)
	browsers := map[string]*browser{}
	for i := range 12 {
		b, to := s.browser(fmt.Sprint("203.0.113.", i)), fmt.Sprintf("+86137%04d5678", i)
		s.signIn(t, b, to)
		b.post("/logout", "")
		browsers[to] = b
	}
	s.codes = nil
	for to, b := range browsers {
		b.ip = home
		b.send(to)
	}
	assert.Len(t, s.codes, 10)
}

func TestEveryLimitRefusesAFirstTryInTheSameWords(t *testing.T) {
	s := newSite(t)
	s.browser(elsewhere).send(number)
	refused := s.browser(home).send(number)
	assert.Contains(t, refused.text(), "Mobile number "+cannotSend+" Try again in 60 s.")
	assert.Equal(t, "60", refused.retryAfter)

	s.Advance(time.Minute)
	s.browser(elsewhere).send(number)
	assert.Contains(t, s.browser(home).send(number).text(), "Mobile number "+cannotSend+" Try again in 59 min.")

	for i := range 8 { // the last meets the cap of its range
		refused = s.browser(fmt.Sprint("203.0.113.", i)).send(fmt.Sprintf("1371234%04d", i))
	}
	assert.Contains(t, refused.text(), "Mobile number "+cannotSend+" Try again in 60 min.")
}

func TestARejectedResendIsNeverShownAsSent(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	page := b.send(number)
	assert.Contains(t, page.text(), "A code lasts 5 minutes.")
	s.failure = errRejected

	s.Advance(time.Minute)
	assert.Contains(t, b.send(number).text(), "could not be sent")
	assert.Contains(t, b.get(page.url).text(), "We sent it", "the first message has it")
	assert.NotContains(t, b.get(page.url).html, `id="notice"`)

	s.Advance(5*time.Minute - time.Second) // too late for the same digits
	for range 2 {
		assert.Contains(t, b.send(number).text(), "could not be sent")
		assert.NotContains(t, b.get(page.url).text(), "We sent")
		s.Advance(5 * time.Second)
	}
	s.failure = nil
	assert.Contains(t, b.send(number).text(), "Use the newest message")
	assert.Contains(t, b.verify(number, s.lastCode()).text(), "signed in as")
}

func TestTheFormSaysWhatIsWrongWithANumber(t *testing.T) {
	b := newSite(t, func(cfg *config) { cfg.countries = []string{"CN", "US", "GB"} }).browser(home)
	const inChina = "Outside China, begin with + and the country code. This was read as a number in China. "
	for typed, want := range map[string]string{
		"+44 7911 123456":         "The number's country, Guernsey, is not accepted.",
		"+870 773 111 632":        "The number belongs to no country, and is not accepted.",
		"415 555 2671":            inChina + "The number is a landline, not a mobile.",
		"07400 123456":            inChina + "The number is too short to be a valid mobile.",
		"135 1234 567":            inChina + "The number is too short to be a valid mobile.",
		"+86 135 1234 567":        "The number is too short to be a valid mobile.",
		"call me":                 "The number has letters in it.",
		strings.Repeat("1", 300):  "The number is too long.",
		strings.Repeat("1", 5000): "The number is too long.",
	} {
		assert.Contains(t, b.send(typed).text(), "Mobile number "+want+" Send code")
	}
}

func TestTheCodePageShowsHowTheNumberWasRead(t *testing.T) {
	b := newSite(t, func(cfg *config) { cfg.countries = []string{"CN", "US"} }).browser(home)
	assert.Contains(t, b.get("/").text(), "Countries: China, United States. Outside China, begin with +")
	assert.Contains(t, b.send("1 312 555 0123").text(), "+86 131 2555 0123 (China)")
	assert.Contains(t, b.send("+1 312 555 0123").text(), "+1 312-555-0123 (United States)")
}

func TestOnlyAMessageThatTheProviderTookIsShownAsSent(t *testing.T) {
	s := newSite(t, func(cfg *config) { cfg.reviewer = otherNumber + ",246810,2199-01-01" })
	b := s.browser(home)
	for range 2 {
		assert.NotContains(t, b.send(otherNumber).text(), "sent", "to the reviewer")
	}

	for _, failure := range []error{errors.New("timed out"), nil, errors.New("timed out")} {
		s.failure = failure
		for _, page := range []reply{b.send(number), b.get("/")} {
			assert.Contains(t, page.text(), "Enter your code")
			assert.Equal(t, failure == nil, strings.Contains(page.text(), "sent"), page.text())
		}
		s.Advance(time.Hour)
	}
}

func TestAProviderThatRejectsAllIsCalledTwentyTimesAnHour(t *testing.T) {
	s := newSite(t)
	b := s.browser(home)
	s.failure = errRejected
	for range 25 {
		assert.Contains(t, b.send(number).text(), "could not be sent")
		s.Advance(5 * time.Second)
	}
	assert.Len(t, s.codes, 20)
	s.failure = nil
	s.Advance(time.Hour)
	s.signIn(t, b, number)
}

func TestAnAddressWithNoPageLeadsHome(t *testing.T) {
	b := newSite(t).browser(home)
	for path, status := range map[string]int{"/send": 405, "/verify": 405, "/back": 405, "/logout": 405, "/nothing": 404, "/static/": 404, "/static/nothing": 404} {
		page := b.get(path)
		assert.Equal(t, status, page.status, path)
		assert.Contains(t, page.html, `href="/"`, path)
	}
}
