package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
)

const number = "135 1234 5678"

// A site is two instances on one Redis, and a provider that keeps its messages.
type site struct {
	*embedded.Server
	first, second http.Handler
	codes         []string
	failure       error
}

func newSite(t *testing.T) *site {
	server, err := embedded.StartAt(time.Date(2026, 1, 15, 4, 0, 0, 0, time.UTC))
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	s := &site{Server: server}
	cfg := config{secret: []byte(strings.Repeat("s", 32)), countries: []string{"CN"}, https: true}
	cfg.deliver = func(_ context.Context, _, text string) error {
		s.codes = append(s.codes, regexp.MustCompile(`\d{6}`).FindString(text))
		return s.failure
	}
	s.first, err = newApp(server.Pool(), cfg)
	require.NoError(t, err)
	s.second, err = newApp(server.Pool(), cfg)
	require.NoError(t, err)
	return s
}

// A browser keeps its cookie and follows redirects.
type browser struct {
	app    http.Handler
	cookie *http.Cookie
	origin string // its Sec-Fetch-Site
}

func (b *browser) do(method, path string, form url.Values) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, strings.NewReader(form.Encode())), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Sec-Fetch-Site", b.origin)
	if b.cookie != nil {
		r.AddCookie(b.cookie)
	}
	b.app.ServeHTTP(w, r)
	for _, cookie := range w.Result().Cookies() {
		b.cookie = cookie
	}
	if w.Code == http.StatusSeeOther {
		return b.do(http.MethodGet, w.Header().Get("Location"), nil)
	}
	return w
}

func (b *browser) page() string { return b.do(http.MethodGet, "/", nil).Body.String() }

func (b *browser) send(phone string) *httptest.ResponseRecorder {
	return b.do(http.MethodPost, "/send", url.Values{"phone": {phone}})
}

func (b *browser) verify(code string) string {
	return b.do(http.MethodPost, "/verify", url.Values{"code": {code}}).Body.String()
}

func wrong(code string) string { return string('0'+(code[0]-'0'+1)%10) + code[1:] }

func TestASignInOnOneInstanceHoldsOnTheOther(t *testing.T) {
	s := newSite(t)
	b := &browser{app: s.first}
	assert.Contains(t, b.send(number).Body.String(), "Send again in ")
	before := b.cookie
	assert.Contains(t, b.verify("12"), "6 digits")
	assert.Contains(t, b.verify(wrong(s.codes[0])), "Attempts left: 4")
	assert.Contains(t, b.verify(" "+s.codes[0]+"\n"), "signed in as")

	b.app = s.second
	assert.Contains(t, b.page(), "8613512345678")
	assert.Contains(t, (&browser{app: s.second, cookie: before}).page(), "Mobile number", "the token changed at sign-in")

	stolen := &browser{app: s.first, cookie: b.cookie}
	assert.Contains(t, b.do(http.MethodPost, "/logout", nil).Body.String(), "Mobile number")
	assert.Contains(t, stolen.page(), "Mobile number", "signing out ends the session in Redis")
}

func TestTheSessionIsHiddenAndExpires(t *testing.T) {
	s := newSite(t)
	b := &browser{app: s.first}
	b.send(number)
	require.Contains(t, b.verify(s.codes[0]), "signed in as")
	assert.Regexp(t, `^__Host-session=\w{26}; Path=/; HttpOnly; Secure; SameSite=Lax$`, b.cookie.String())

	conn := s.Pool().Get()
	defer conn.Close()
	keys, err := redis.Strings(conn.Do("KEYS", "login:session:*"))
	require.NoError(t, err)
	require.Len(t, keys, 1)
	assert.NotContains(t, keys[0], b.cookie.Value)

	s.Advance(sessionLife)
	assert.Contains(t, b.page(), "Mobile number")
}

func TestACodeWorksOnlyInItsBrowser(t *testing.T) {
	s := newSite(t)
	owner, stranger := &browser{app: s.first}, &browser{app: s.first}
	owner.send(number)
	assert.Contains(t, stranger.verify(s.codes[0]), "no longer good")
	s.Advance(time.Minute)
	stranger.send(number)
	for range 4 {
		stranger.verify(wrong(s.codes[1]))
	}
	assert.Contains(t, stranger.verify(wrong(s.codes[1])), "no attempts left")
	assert.Contains(t, owner.verify(s.codes[0]), "signed in as")
}

func TestGoingBackDoesNotStrandACode(t *testing.T) {
	s := newSite(t)
	b := &browser{app: s.first}
	b.send(number)
	assert.Contains(t, b.do(http.MethodPost, "/back", nil).Body.String(), "Mobile number")
	b.send("136 1234 5678")
	assert.Contains(t, b.send(number).Body.String(), "Enter the code we sent")
	assert.Contains(t, b.verify(s.codes[0]), "signed in as")
	assert.Contains(t, b.page(), "8613512345678")
}

func TestSendsAreLimitedByPhoneAndByAddress(t *testing.T) {
	s := newSite(t)
	b := &browser{app: s.first}
	b.send(number)
	again := b.send("+86-135-1234-5678")
	assert.Equal(t, http.StatusTooManyRequests, again.Code)
	assert.Equal(t, "60", again.Header().Get("Retry-After"))
	for i := range 20 {
		b.send(fmt.Sprintf("136123456%02d", i))
	}
	assert.Len(t, s.codes, 10)
}

func TestOnlyARejectedMessageIsRefunded(t *testing.T) {
	for failure, sent := range map[error]int{errRejected: 2, errors.New("timed out"): 1} {
		s := newSite(t)
		b := &browser{app: s.first}
		s.failure = failure
		assert.Equal(t, http.StatusBadGateway, b.send(number).Code)
		assert.Equal(t, http.StatusTooManyRequests, b.send(number).Code)
		s.failure = nil
		s.Advance(5 * time.Second)
		b.send(number)
		assert.Len(t, s.codes, sent, failure)
		assert.Contains(t, b.verify(s.codes[0]), "signed in as", failure)
	}
}

func TestNothingIsSentForBadRequests(t *testing.T) {
	s := newSite(t)
	assert.Equal(t, http.StatusForbidden, (&browser{app: s.first, origin: "cross-site"}).send(number).Code)

	b := &browser{app: s.first}
	for _, typed := range []string{`"><script>alert(1)</script>`, "+44 7400 123456", "", strings.Repeat("1", 5000)} {
		w := b.send(typed)
		assert.Equal(t, http.StatusBadRequest, w.Code)
		assert.NotContains(t, w.Body.String(), "<script>")
	}
	require.NoError(t, s.Close())
	assert.Equal(t, http.StatusServiceUnavailable, b.send(number).Code)
	assert.Empty(t, s.codes)
}
