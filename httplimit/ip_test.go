package httplimit_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/internal/testbytes"
	"github.com/limiter/limiter/memory"
)

func TestByIPFindsTheClient(t *testing.T) {
	const proxy, client, network = "10.0.0.1:443", "203.0.113.7", "2001:db8:1:2::/64"
	byIP := httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10"),
		netip.MustParsePrefix("::ffff:172.16.0.0/108"), netip.Prefix{})
	for name, c := range map[string]struct {
		peer      string
		forwarded []string
		want      string
	}{
		"a direct client":          {client + ":1234", nil, client},
		"a peer with no port":      {client, nil, client},
		"a stranger's header":      {client + ":1234", []string{"198.51.100.1"}, client},
		"a proxy's header":         {proxy, []string{client}, client},
		"a forged start":           {proxy, []string{"198.51.100.1, " + client}, client},
		"rubbish at the start":     {proxy, []string{`"<x>,,[, ` + strings.Repeat("9", 1<<16) + ", " + client}, client},
		"a forged proxy":           {proxy, []string{"10.0.0.9, " + client}, client},
		"two proxies":              {proxy, []string{"198.51.100.1, " + client + ",10.0.0.2"}, client},
		"several lines":            {proxy, []string{"198.51.100.1", client + ", 10.0.0.3", "10.0.0.2"}, client},
		"ports":                    {proxy, []string{client + ":4711, 10.0.0.2:80"}, client},
		"empty entries":            {proxy, []string{client + " ,\t, ", ""}, client},
		"a proxy with no header":   {proxy, nil, "10.0.0.1"},
		"only proxies":             {proxy, []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		"rubbish from a proxy":     {proxy, []string{"198.51.100.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		"IPv4 written as IPv6":     {"[::ffff:10.0.0.1]:443", []string{"::ffff:cb00:7107"}, client},
		"a prefix written as IPv6": {"172.16.0.1:443", []string{client}, client},
		"a proxy with a zone":      {"[fe80::1%eth0]:443", []string{client}, client},
		"IPv6":                     {"[2001:db8:1:2::1]:1234", nil, network},
		"IPv6 in full":             {proxy, []string{"2001:0DB8:0001:0002:ffff:0:0:9"}, network},
		"IPv6 in brackets":         {proxy, []string{"[2001:db8:1:2::5]"}, network},
		"IPv6 with a port":         {proxy, []string{"[2001:db8:1:2::5]:80"}, network},
		"the next IPv6 network":    {"[2001:db8:1:3::1]:1234", nil, "2001:db8:1:3::/64"},

		"IPv4 as IPv6, and a bare port":  {proxy, []string{"::ffff:203.0.113.7:50211"}, client},
		"a proxy written that way":       {proxy, []string{client + ", ::ffff:10.0.0.2:443"}, client},
		"a peer written that way":        {"::ffff:203.0.113.7:443", nil, client},
		"IPv6 and a bare port":           {proxy, []string{"2001:db8:1:2::5:50211"}, network},
		"full IPv6 and a short port":     {proxy, []string{"2001:db8:1:2:3:4:5:6:80"}, network},
		"a last group that is no port":   {proxy, []string{"2001:db8::2:3:4:5:6"}, "2001:db8:0:2::/64"},
		"a port out of range":            {proxy, []string{"::ffff:203.0.113.7:65536"}, "10.0.0.1"},
		"NAT64":                          {"[64:ff9b::cb00:7107]:1234", nil, client},
		"another NAT64 client":           {proxy, []string{"64:ff9b::203.0.113.8:50211"}, "203.0.113.8"},
		"NAT64 of a proxy's address":     {"[64:ff9b::10.0.0.2]:1234", []string{client}, "10.0.0.2"},
		"next to NAT64":                  {"[64:ff9b::1:cb00:7107]:1234", nil, "64:ff9b::/64"},
		"an operator's own NAT64 prefix": {"[64:ff9b:1::cb00:7107]:1234", nil, "64:ff9b:1::cb00:7107"},
		"Teredo":                         {"[2001:0:4136:e378:8000:63bf:34ff:8ef8]:1234", nil, client},
		"a proxy on a Unix socket":       {"@", []string{"198.51.100.1, " + client + ", 10.0.0.2"}, client},
		"the same, not on Linux":         {"", []string{client}, client},
	} {
		key, err := byIP(&http.Request{RemoteAddr: c.peer, Header: http.Header{
			"X-Forwarded-For": c.forwarded, "X-Real-Ip": {"198.51.100.2"}, "Forwarded": {"for=198.51.100.3"},
		}})
		require.NoError(t, err, name)
		assert.Equal(t, c.want, key, name)
	}
}

func TestByIPNeedsAnAddressFromAPeerThatItTrusts(t *testing.T) {
	behindProxy := httplimit.ByIP(netip.MustParsePrefix("::/0"))
	for name, c := range map[string]struct {
		byIP            httplimit.KeyFunc
		peer, forwarded string
	}{
		"no header":         {behindProxy, "@", ""},
		"rubbish":           {behindProxy, "@", "203.0.113.7, unknown"},
		"not a Unix socket": {behindProxy, "example.com:80", "203.0.113.7"},
		"the zero network":  {httplimit.ByIP(netip.Prefix{}), "@", "203.0.113.7"},
	} {
		_, err := c.byIP(&http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": {c.forwarded}}})
		assert.ErrorContains(t, err, "no IP address", name)
	}
}

func TestByIPServesAProxyOnAUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	listener, err := net.Listen("unix", "server")
	require.NoError(t, err)
	byIP := httplimit.ByIP(netip.MustParsePrefix("127.0.0.1/32"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, err := byIP(r)
		assert.NoError(t, err)
		w.Header().Set("Key", key)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })

	for _, local := range []*net.UnixAddr{nil, {Name: "proxy"}} {
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.DialUnix("unix", local, &net.UnixAddr{Name: "server"})
		}}
		r := httptest.NewRequest(http.MethodGet, "http://server/", nil)
		r.Header.Set("X-Forwarded-For", "203.0.113.7")
		response, err := transport.RoundTrip(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, "203.0.113.7", response.Header.Get("Key"))
	}
}

func from(peer, header string, values ...string) *http.Request {
	return &http.Request{RemoteAddr: peer, Header: http.Header{http.CanonicalHeaderKey(header): values}}
}

func TestAProxyThatWasNotNamedIsAnError(t *testing.T) {
	const forwardedFor = "X-Forwarded-For"
	for _, peer := range []string{
		"127.0.0.1:1", "[::1]:1", "10.1.2.3:1", "172.31.0.1:1", "192.168.0.1:1", "[fd00::1]:1", "[::ffff:10.0.0.1]:1",
		"169.254.1.1:1", "[fe80::1%eth0]:1", "100.64.0.1:1", "100.127.255.255:1", "@",
	} {
		_, err := httplimit.ByIP()(from(peer, forwardedFor, "203.0.113.7"))
		require.ErrorContains(t, err, "Give ByIP", peer)
		offered := netip.MustParsePrefix(strings.Split(err.Error(), `"`)[1])
		key, _ := httplimit.ByIP(offered)(from(peer, forwardedFor, "203.0.113.7"))
		assert.Equal(t, "203.0.113.7", key, "the remedy works as it stands")
		_, err = httplimit.ByIPHeader("x-real-ip")(from(peer, "X-Real-IP", "203.0.113.7"))
		assert.ErrorContains(t, err, "x-real-ip", peer)
	}
	for want, c := range map[string]struct {
		byIP httplimit.KeyFunc
		r    *http.Request
	}{
		"100.128.0.1": {httplimit.ByIP(), from("100.128.0.1:1", forwardedFor, "203.0.113.7")},
		"127.0.0.1":   {httplimit.ByIP(), from("127.0.0.1:1", forwardedFor)},
		"127.0.0.2":   {httplimit.ByIP(netip.Prefix{}), from("127.0.0.2:1", forwardedFor, "203.0.113.7")},
		"127.0.0.3":   {httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/8")), from("127.0.0.3:1", forwardedFor, "203.0.113.7")},
	} {
		key, err := c.byIP(c.r)
		assert.NoError(t, err)
		assert.Equal(t, want, key)
	}
}

func TestTheMiddlewareAnswersAnUnnamedProxyWithTheRemedy(t *testing.T) {
	l := build(t, memory.NewPool(), "api", limiter.Window(1, time.Minute))
	wrapping := func(r *http.Request) ([]limiter.Request, error) {
		_, err := httplimit.ByIP()(r)
		return nil, fmt.Errorf("a secret of the program: %w", err)
	}
	r := from("127.0.0.1:1", "X-Forwarded-For", "<script>")
	for _, limit := range []func(http.Handler) http.Handler{httplimit.Middleware(l, httplimit.ByIP()), httplimit.MiddlewareAll(wrapping)} {
		w := httptest.NewRecorder()
		limit(noContent).ServeHTTP(w, r)
		assert.Equal(t, 500, w.Code)
		assert.Contains(t, w.Body.String(), "Give ByIP")
		assert.NotRegexp(t, "secret|<script>", w.Body.String())
	}

	var got error
	keep := httplimit.WithError(func(_ http.ResponseWriter, _ *http.Request, err error) { got = err })
	httplimit.MiddlewareAll(wrapping, keep)(noContent).ServeHTTP(httptest.NewRecorder(), r)
	assert.ErrorContains(t, got, "Give ByIP")
	assert.NotErrorIs(t, got, limiter.ErrInvalid)
}

func TestAtMost64HopsAreRead(t *testing.T) {
	for header, entry := range map[string]string{"X-Forwarded-For": "%s", "Forwarded": "for=%s"} {
		byIP := httplimit.ByIPHeader(header, netip.MustParsePrefix("10.0.0.0/8"))
		var entries []string
		for hop := 200; hop > 0; hop-- {
			entries = append(entries, fmt.Sprintf(entry, fmt.Sprint("10.0.0.", hop)))
		}
		for _, lines := range [][]string{entries, {strings.Join(entries, ", ")}} {
			key, err := byIP(from("10.1.1.1:1", header, lines...))
			require.NoError(t, err)
			assert.Equal(t, "10.0.0.64", key)
		}
	}
}

func TestALargeHeaderIsNotCopied(t *testing.T) {
	byIP := httplimit.ByIPHeader("Forwarded", netip.MustParsePrefix("10.0.0.0/8"))
	for _, text := range []string{"for=10.0.0.2,", "for=10.0.0.2;", `\a`} {
		line := `for="` + strings.Repeat(text, 1<<19/len(text)) + `"`
		for _, r := range []*http.Request{from("10.0.0.1:1", "Forwarded", line, line), from("10.0.0.1:1", "Forwarded", strings.Trim(line[4:], `"`))} {
			assert.Less(t, testbytes.Allocated(func() { _, _ = byIP(r) }), uint64(1<<16), text)
		}
	}
}

func TestByIPHeaderFindsTheClient(t *testing.T) {
	const proxy, client, network = "10.0.0.1", "203.0.113.7", "2001:db8::/64"
	for name, c := range map[string]struct {
		header string
		values []string
		want   string
	}{
		"one address":     {"X-Real-IP", []string{client}, client},
		"an IPv6 address": {"cf-connecting-ip", []string{"2001:db8::1"}, network},
		"a forged line":   {"X-Real-IP", []string{"198.51.100.1", client}, client},
		"no header":       {"X-Real-IP", nil, proxy},

		"a plain element":          {"Forwarded", []string{"for=" + client}, client},
		"IPv6 and a port":          {"forwarded", []string{`for="[2001:db8::1]:4711";proto=https`}, network},
		"other pairs and case":     {"Forwarded", []string{`by=198.51.100.1; For="` + client + `:80" ;host=example.com;`}, client},
		"a hidden port":            {"Forwarded", []string{`for="[2001:db8::1]:_p1"`}, network},
		"an escaped character":     {"Forwarded", []string{`for="203.0.113.\7"`}, client},
		"two proxies":              {"Forwarded", []string{"for=198.51.100.1, for=" + client, "for=10.0.0.2"}, client},
		"empty elements":           {"Forwarded", []string{"for=" + client + ", ,for=10.0.0.2,", ""}, client},
		"an unclosed quote":        {"Forwarded", []string{`for=198.51.100.1;x=", for=` + client}, client},
		"that, and a quoted one":   {"Forwarded", []string{`for="198.51.100.1`, `for="[2001:db8::1]"`}, network},
		"an element in quotes":     {"Forwarded", []string{"for=" + client + `;host="a, for=198.51.100.1;b"`}, client},
		"an escaped quote":         {"Forwarded", []string{"for=" + client + `;host="a\", for=198.51.100.1;b=\""`}, client},
		"an escaped backslash":     {"Forwarded", []string{"for=198.51.100.1, for=" + client + `;host="a\\"`}, client},
		"an unknown client":        {"Forwarded", []string{"for=198.51.100.1, for=unknown, for=10.0.0.2"}, "10.0.0.2"},
		"a hidden client":          {"Forwarded", []string{"for=198.51.100.1, for=_hidden"}, proxy},
		"an element with no for":   {"Forwarded", []string{"for=198.51.100.1, proto=https"}, proxy},
		"an element with two":      {"Forwarded", []string{"for=" + client + ";host=a;for=198.51.100.1"}, proxy},
		"a name that ends in for":  {"Forwarded", []string{"x-for=198.51.100.1"}, proxy},
		"an address with no pairs": {"Forwarded", []string{client}, proxy},
	} {
		byHeader := httplimit.ByIPHeader(c.header, netip.MustParsePrefix("10.0.0.0/8"))
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Forwarded-For", "192.0.2.1")
		for _, value := range c.values {
			r.Header.Add(c.header, value)
		}
		for peer, want := range map[string]string{proxy: c.want, "192.0.2.9": "192.0.2.9"} {
			r.RemoteAddr = peer + ":443"
			key, err := byHeader(r)
			require.NoError(t, err, name)
			assert.Equal(t, want, key, name)
		}
	}
}

func TestIPKeyIsTheKeyOfByIP(t *testing.T) {
	for _, text := range []string{
		"203.0.113.7", "::ffff:203.0.113.7", "2001:db8:7:9::42", "fe80::1%eth0", "64:ff9b::cb00:7107%eth0", "64:ff9b:1::5%eth0", "2001::1",
	} {
		addr := netip.MustParseAddr(text)
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = netip.AddrPortFrom(addr, 1234).String()
		key, err := httplimit.ByIP()(r)
		require.NoError(t, err)
		assert.Equal(t, key, httplimit.IPKey(addr), text)
	}
	assert.Empty(t, httplimit.IPKey(netip.Addr{}))
}
