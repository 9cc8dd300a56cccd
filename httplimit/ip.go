package httplimit

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// ByIP keys a request by its client's IP address: "203.0.113.7" or, since an
// IPv6 client has a whole network to pick from, "2001:db8:1:2::/64". An IPv4
// client that arrives through NAT64 or Teredo has the key of its IPv4 address.
//
// The client is the connection's peer, unless that is in trustedProxies. Then
// X-Forwarded-For is read from the right, up to the first address that is not a
// trusted proxy. An entry that is not an address ends the search at the proxy
// that wrote it. No other header is read.
//
// A peer on a Unix socket has no IP address. It is a trusted proxy if
// trustedProxies has any network, and otherwise its requests have no key.
//
// Behind a proxy that is not listed, all clients share the proxy's quota.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	proxies := slices.Clone(trustedProxies)
	behindProxy := slices.ContainsFunc(proxies, netip.Prefix.IsValid)
	trusted := func(addr netip.Addr) bool {
		mapped := netip.AddrFrom16(addr.As16()) // for a prefix written as ::ffff:10.0.0.0/104
		return slices.ContainsFunc(proxies, func(p netip.Prefix) bool {
			containsMapped := p.Addr().Is4In6() && p.Contains(mapped)
			return p.Contains(addr) || containsMapped
		})
	}
	return func(r *http.Request) (string, error) {
		client := parseHop(r.RemoteAddr)
		unixProxy := behindProxy && !client.IsValid() && onUnixSocket(r)
		isProxy := trusted(client) || unixProxy
		hops := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
		for isProxy {
			hops = strings.TrimRight(hops, ", \t")
			comma := strings.LastIndexByte(hops, ',')
			previous := parseHop(hops[comma+1:])
			if !previous.IsValid() {
				break
			}
			client = previous
			isProxy = trusted(client)
			hops = hops[:comma+1]
		}
		if !client.IsValid() {
			return "", errors.New("httplimit: the request's peer has no IP address, and no trusted proxy forwarded one")
		}
		return addressKey(client), nil
	}
}

// onUnixSocket reports whether the request came through a Unix socket. A peer
// that has not bound a path is named "@" on Linux, and "" elsewhere.
func onUnixSocket(r *http.Request) bool {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix || r.RemoteAddr == "@" || r.RemoteAddr == ""
}

// parseHop reads an IP address, with or without brackets, a zone or a port. It
// returns the zero Addr for anything else.
func parseHop(hop string) netip.Addr {
	hop = strings.TrimSpace(hop)
	addr := parseHost(hop)
	// Some proxies add the port to an IPv6 address without brackets, which
	// netip.ParseAddrPort does not accept.
	if colon := strings.LastIndexByte(hop, ':'); !addr.IsValid() && colon >= 0 {
		if _, err := strconv.ParseUint(hop[colon+1:], 10, 16); err == nil {
			return parseHost(hop[:colon])
		}
	}
	return addr
}

func parseHost(host string) netip.Addr {
	addr, _ := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]"))
	return addr.Unmap().WithZone("")
}

// In these IPv6 networks, one /64 holds many unrelated IPv4 clients.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")   // RFC 6052: the last 32 bits are the IPv4 address
	teredo     = netip.MustParsePrefix("2001::/32")      // RFC 4380: the same, inverted
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48") // RFC 8215: each operator chooses the bits
)

// addressKey returns the subject for a client at addr.
func addressKey(addr netip.Addr) string {
	b := addr.As16()
	switch {
	case addr.Is4(), localNAT64.Contains(addr):
		return addr.String()
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:])).String()
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}).String()
	}
	return netip.PrefixFrom(addr, 64).Masked().String()
}
