package httplimit

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ByIP keys a request by its client's IP address: "203.0.113.7" or, since an
// IPv6 client has a whole network to pick from, "2001:db8:1:2::/64". An IPv4
// client that arrives through NAT64 or Teredo has the key of its IPv4 address.
//
// The client is the connection's peer, unless that is in trustedProxies. Then
// X-Forwarded-For is read from the right, up to the first address that is not a
// trusted proxy. An entry that is not an address ends the search at the proxy
// that wrote it. At most 64 entries are read. For another header, use [ByIPHeader].
//
// A peer on a Unix socket has no IP address. It is a trusted proxy if
// trustedProxies has any network, and otherwise its requests have no key.
//
// With no trustedProxies, a request that has the header and comes from a local or private
// address is an error, since a proxy's clients would all share its quota. The middleware
// answers 500, with the remedy. If such peers are your clients, pass the zero [netip.Prefix].
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	return ByIPHeader("X-Forwarded-For", trustedProxies...)
}

// ByIPHeader is [ByIP] with another header in place of X-Forwarded-For, such as
// CF-Connecting-IP, X-Real-IP or Forwarded. It has the same keys and the same rules
// of trust, so the header counts only from a peer in trustedProxies.
//
// Name only a header that your own proxy sets, or appends to, on every request.
// Otherwise clients can choose their keys.
//
// Forwarded is read as in RFC 7239, from the right. An element with no address in
// "for" ends the search, and empty elements are skipped. Any other header is read as
// a list of addresses.
func ByIPHeader(name string, trustedProxies ...netip.Prefix) KeyFunc {
	if len(trustedProxies) == 0 {
		return byPeer(name)
	}
	lastHop := hopReader(lastListed)
	if strings.EqualFold(name, "Forwarded") {
		lastHop = lastForwarded
	}
	name = http.CanonicalHeaderKey(name)
	proxies := networks(slices.Clone(trustedProxies))
	behindProxy := slices.ContainsFunc(proxies, netip.Prefix.IsValid)
	return func(r *http.Request) (string, error) {
		client := peerOf(r)
		unixProxy := behindProxy && !client.IsValid() && onUnixSocket(r)
		if !proxies.contain(client) && !unixProxy {
			return keyOf(client)
		}
		header := hops{lines: r.Header[name], last: lastHop}
		for range maxHops {
			previous := header.takeLast()
			if !previous.IsValid() {
				break
			}
			client = previous
			if !proxies.contain(client) {
				break
			}
		}
		return keyOf(client)
	}
}

// byPeer keys a request by its peer, unless the header shows that the peer is a proxy.
func byPeer(header string) KeyFunc {
	canonical := http.CanonicalHeaderKey(header)
	return func(r *http.Request) (string, error) {
		peer := peerOf(r)
		if len(r.Header[canonical]) == 0 {
			return keyOf(peer)
		}
		if !peer.IsValid() && onUnixSocket(r) {
			return "", unnamedProxy(header, `any network, such as netip.MustParsePrefix("127.0.0.0/8"), to trust the Unix socket`)
		}
		for _, network := range internalNetworks {
			if network.Contains(peer) {
				remedy := fmt.Sprintf("the proxy's network, which is within netip.MustParsePrefix(%q), or netip.Prefix{} to ignore the header", network)
				return "", unnamedProxy(header, remedy)
			}
		}
		return keyOf(peer)
	}
}

// peerOf returns the address of the request's peer, or the zero Addr.
func peerOf(r *http.Request) netip.Addr {
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil { // as net/http writes it
		return peer.Addr().Unmap().WithZone("")
	}
	return parseHop(r.RemoteAddr)
}

func unnamedProxy(header, remedy string) error {
	return setupError("httplimit: this request came through a proxy, which set " + header +
		", so all its clients would share one quota. Give ByIP or ByIPHeader " + remedy)
}

// No client on the Internet has an address in internalNetworks.
var internalNetworks = []netip.Prefix{
	netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"), // loopback
	netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fe80::/10"), // link-local
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), // private
	netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("fc00::/7"), // private
	netip.MustParsePrefix("100.64.0.0/10"), // RFC 6598, which clouds use for their load balancers
}

func keyOf(client netip.Addr) (string, error) {
	if !client.IsValid() {
		return "", errors.New("httplimit: the request's peer has no IP address, and no trusted proxy forwarded one")
	}
	return IPKey(client), nil
}

type networks []netip.Prefix

func (all networks) contain(addr netip.Addr) bool {
	mapped := netip.AddrFrom16(addr.As16()) // for a prefix written as ::ffff:10.0.0.0/104
	return slices.ContainsFunc(all, func(p netip.Prefix) bool {
		containsMapped := p.Addr().Is4In6() && p.Contains(mapped)
		return p.Contains(addr) || containsMapped
	})
}

// onUnixSocket reports whether the request came through a Unix socket. A peer
// that has not bound a path is named "@" on Linux, and "" elsewhere.
func onUnixSocket(r *http.Request) bool {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix || r.RemoteAddr == "@" || r.RemoteAddr == ""
}

// In these IPv6 networks, one /64 holds many unrelated IPv4 clients.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")   // RFC 6052: the last 32 bits are the IPv4 address
	teredo     = netip.MustParsePrefix("2001::/32")      // RFC 4380: the same, inverted
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48") // RFC 8215: each operator chooses the bits
)

// IPKey returns the subject that [ByIP] gives a client at addr, for Block, Reset and
// Usage. For most IPv6 clients that is not the address, but its /64. It returns "" for
// the zero Addr.
func IPKey(addr netip.Addr) string {
	addr = addr.Unmap().WithZone("")
	b := addr.As16()
	switch {
	case !addr.IsValid():
		return ""
	case addr.Is4(), localNAT64.Contains(addr):
		return addr.String()
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:])).String()
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}).String()
	}
	return netip.PrefixFrom(addr, 64).Masked().String()
}
