package httplimit

import (
	"net/netip"
	"strconv"
	"strings"
)

// maxHops bounds the work for a header whose entries are all trusted.
const maxHops = 64

// hops is the part of a forwarding header that has not been read.
type hops struct {
	lines []string // the request's own, so they must not change
	rest  string   // of the line that followed them
	last  hopReader
}

// takeLast removes the last entry, and returns its address, or the zero Addr. It skips empty entries.
func (h *hops) takeLast() (addr netip.Addr) {
	const separators = ", \t"
	h.rest = strings.TrimRight(h.rest, separators)
	for h.rest == "" && len(h.lines) > 0 {
		last := len(h.lines) - 1
		h.rest = strings.TrimRight(h.lines[last], separators)
		h.lines = h.lines[:last]
	}
	addr, h.rest = h.last(h.rest)
	return addr
}

// A hopReader returns the address in the last entry of a header, or the zero Addr, and the text before that entry.
type hopReader func(header string) (addr netip.Addr, before string)

func lastListed(header string) (addr netip.Addr, before string) {
	comma := strings.LastIndexByte(header, ',')
	return parseHop(header[comma+1:]), header[:comma+1]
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
