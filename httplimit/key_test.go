package httplimit_test

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/httplimit"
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
	} {
		key, err := byIP(&http.Request{RemoteAddr: c.peer, Header: http.Header{
			"X-Forwarded-For": c.forwarded, "X-Real-Ip": {"198.51.100.2"}, "Forwarded": {"for=198.51.100.3"},
		}})
		require.NoError(t, err, name)
		assert.Equal(t, c.want, key, name)
	}

	_, err := byIP(&http.Request{RemoteAddr: "@"})
	assert.ErrorContains(t, err, "no IP address")
}

func TestByIPTrustsNobodyByDefault(t *testing.T) {
	key, err := httplimit.ByIP()(&http.Request{RemoteAddr: "127.0.0.1:1", Header: http.Header{"X-Forwarded-For": {"203.0.113.7"}}})
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1", key)
}

func TestByHeaderHashesTheValue(t *testing.T) {
	byKey := httplimit.ByHeader("x-api-key")
	for _, values := range [][]string{{"abc"}, {" abc\t"}, {"abc", "other"}} {
		key, err := byKey(&http.Request{Header: http.Header{"X-Api-Key": values}})
		require.NoError(t, err)
		assert.Equal(t, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", key)
	}
	for _, values := range [][]string{nil, {" "}} {
		_, err := byKey(&http.Request{Header: http.Header{"X-Api-Key": values}})
		assert.ErrorContains(t, err, "no x-api-key header")
	}
}
