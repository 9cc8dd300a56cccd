package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// A KeyFunc returns the subject that a request is charged to. An error or an
// empty key means that the request has none. [Middleware] passes such an error
// on wrapped, so that it also matches limiter.ErrInvalid.
type KeyFunc func(*http.Request) (string, error)

// ByHeader keys a request by the SHA-256, in hex, of the header's first value,
// since that is often a secret. A request without the header has no key.
//
// A client who makes up a value gets a fresh quota, so authenticate first.
func ByHeader(name string) KeyFunc {
	return func(r *http.Request) (string, error) {
		value := strings.TrimSpace(r.Header.Get(name))
		if value == "" {
			return "", fmt.Errorf("httplimit: the request has no %s header", name)
		}
		sum := sha256.Sum256([]byte(value))
		return hex.EncodeToString(sum[:]), nil
	}
}

// ByIP keys a request by its client's address: "203.0.113.7" or, since an IPv6
// client has a whole network to pick from, "2001:db8:1:2::/64".
//
// The client is the connection's peer, unless that is in trustedProxies. Then
// X-Forwarded-For is read from the right, up to the first address that is not a
// trusted proxy. An entry that is no address ends the search at the proxy that
// wrote it. No other header is read. A peer with no IP address, as on a Unix
// socket, has no key.
//
// Behind a proxy that is not listed, all clients share the proxy's quota.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	proxies := slices.Clone(trustedProxies)
	trusted := func(addr netip.Addr) bool {
		mapped := netip.AddrFrom16(addr.As16()) // for a prefix written as ::ffff:10.0.0.0/104
		return slices.ContainsFunc(proxies, func(p netip.Prefix) bool {
			return p.Contains(addr) || p.Addr().Is4In6() && p.Contains(mapped)
		})
	}
	return func(r *http.Request) (string, error) {
		client, ok := parseHop(r.RemoteAddr)
		if !ok {
			return "", errors.New("httplimit: the request's peer has no IP address")
		}
		hops := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
		for trusted(client) {
			hops = strings.TrimRight(hops, ", \t")
			comma := strings.LastIndexByte(hops, ',')
			previous, ok := parseHop(hops[comma+1:])
			if !ok {
				break
			}
			client, hops = previous, hops[:comma+1]
		}
		if client.Is4() {
			return client.String(), nil
		}
		return netip.PrefixFrom(client, 64).Masked().String(), nil
	}
}

// parseHop reads an address, with or without brackets, a zone or a port.
func parseHop(hop string) (netip.Addr, bool) {
	hop = strings.TrimSpace(hop)
	withPort, err := netip.ParseAddrPort(hop)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(hop, "["), "]"))
	}
	return addr.Unmap().WithZone(""), err == nil
}
