package browser

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBehindATLSProxyTheCookiesAreSecure(t *testing.T) {
	site, _, _ := startLoginOnRedis(t)
	var secure sync.Map // by the cookie's name
	tab := startBrowser(t)
	tab.visit("start", chromedp.Navigate(site.from("203.0.113.7", func(res *http.Response) error {
		for _, cookie := range res.Cookies() {
			secure.Store(cookie.Name, cookie.Secure && cookie.HttpOnly)
		}
		return nil
	})))
	require.Equal(t, "https:", tab.eval("location.protocol"))
	tab.press("sent", "135 1234 5678"+kb.Enter)
	assert.Contains(t, tab.press("in", site.nextCode()+kb.Enter), "signed in as")
	for _, name := range []string{"__Host-session", "__Host-device"} {
		isSecure, _ := secure.Load(name)
		assert.Equal(t, true, isSecure, name)
	}
}

func TestBehindATLSProxyEachClientAddressHasItsOwnLimit(t *testing.T) {
	site, _, _ := startLoginOnRedis(t)
	front := site.serveTLS(site.reverseProxy().ServeHTTP)
	sent := 0
	send := func(from string) int {
		sent++
		transport := front.Client().Transport.(*http.Transport).Clone()
		transport.DisableKeepAlives = true
		transport.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext
		form := url.Values{"phone": {fmt.Sprintf("136%04d5678", sent)}}
		r, err := http.NewRequest(http.MethodPost, front.URL+"/send", strings.NewReader(form.Encode()))
		require.NoError(t, err)
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.Header.Set("X-Forwarded-For", fmt.Sprint("203.0.113.", sent)) // what a client claims does not count
		res, err := transport.RoundTrip(r)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
		return res.StatusCode
	}
	for range 10 {
		require.Equal(t, http.StatusSeeOther, send("127.0.0.2"))
	}
	assert.Equal(t, http.StatusTooManyRequests, send("127.0.0.2"))
	assert.Equal(t, http.StatusSeeOther, send("127.0.0.3"))
}
