package main

import (
	"context"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
)

const day = 24 * time.Hour

var (
	secret    = []byte(strings.Repeat("s", 32))
	oneSecret = secrets{subjects: secret, codes: [][]byte{secret}}
	midnight  = time.Date(2026, 1, 15, 0, 0, 0, 0, time.UTC)
)

// A site is two instances on one Redis, and a provider that keeps its messages.
type site struct {
	*embedded.Server
	first, second http.Handler
	codes         []string
	failure       error
	config        config
}

func newSite(t *testing.T, changes ...func(*config)) *site {
	server, err := embedded.StartAt(midnight)
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	s := &site{Server: server}
	cfg := config{secrets: oneSecret, countries: []string{"CN"}, https: true}
	cfg.deliver = func(_ context.Context, _, text string) error {
		s.codes = append(s.codes, regexp.MustCompile(`\d{6}`).FindString(text))
		return s.failure
	}
	for _, change := range changes {
		change(&cfg)
	}
	s.config = cfg
	s.first, err = newApp(server.Pool(), cfg)
	require.NoError(t, err)
	s.second, err = newApp(server.Pool(), cfg)
	require.NoError(t, err)
	return s
}

func (s *site) lastCode() string { return s.codes[len(s.codes)-1] }

const sessionCookie, deviceCookie = "__Host-session", "__Host-device"

// A browser keeps its cookies and follows redirects.
type browser struct {
	app     http.Handler
	ip      string
	cookies map[string]*http.Cookie
	origin  string // its Sec-Fetch-Site
}

func (s *site) browser(ip string) *browser {
	return &browser{app: s.first, ip: ip, cookies: map[string]*http.Cookie{}}
}

// copy returns a browser with the cookies that b has now.
func (b *browser) copy() *browser {
	other := *b
	other.cookies = maps.Clone(b.cookies)
	return &other
}

// A reply is the page that a request ends at.
type reply struct {
	status     int
	url, html  string
	retryAfter string
}

// text returns the page without its tags.
func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(r.html, ""))), " ")
}

// exchange makes one request, and keeps the cookies of its answer.
func (b *browser) exchange(method, path string, form url.Values) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, strings.NewReader(form.Encode())), httptest.NewRecorder()
	r.RemoteAddr = b.ip + ":50000"
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Sec-Fetch-Site", b.origin)
	for _, cookie := range b.cookies {
		r.AddCookie(cookie)
	}
	b.app.ServeHTTP(w, r)
	for _, cookie := range w.Result().Cookies() {
		if b.cookies[cookie.Name] = cookie; cookie.MaxAge < 0 {
			delete(b.cookies, cookie.Name)
		}
	}
	return w
}

func (b *browser) do(method, path string, form url.Values) reply {
	w := b.exchange(method, path, form)
	if w.Code == http.StatusSeeOther {
		return b.get(w.Header().Get("Location"))
	}
	return reply{w.Code, path, w.Body.String(), w.Header().Get("Retry-After")}
}

func (b *browser) get(path string) reply { return b.do(http.MethodGet, path, nil) }

func (b *browser) post(path, number string) reply {
	return b.do(http.MethodPost, path, url.Values{"phone": {number}})
}

func (b *browser) send(typed string) reply { return b.post("/send", typed) }

func (b *browser) verify(number, code string) reply {
	return b.do(http.MethodPost, "/verify", url.Values{"phone": {number}, "code": {code}})
}

func (s *site) signIn(t *testing.T, b *browser, number string) {
	t.Helper()
	require.Equal(t, http.StatusOK, b.send(number).status)
	require.Contains(t, b.verify(number, s.lastCode()).text(), "signed in as "+number)
}

func wrong(code string) string { return string('0'+(code[0]-'0'+1)%10) + code[1:] }
