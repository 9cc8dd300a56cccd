package httplimit

import (
	"net/netip"
	"strings"
)

// lastForwarded is the hopReader for the Forwarded header of RFC 7239. It reads from
// the right, so that a client's unclosed quote cannot hide what a proxy has appended.
func lastForwarded(header string) (addr netip.Addr, before string) {
	before, element := cutLast(header, ',')
	var node string
	nodes := 0
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			node = value
			nodes++
		}
	}
	if nodes != 1 { // a second one may be a client's text, from a value that was not quoted
		return netip.Addr{}, before
	}
	return parseNode(node), before
}

// cutLast cuts text at the last separator that is not in quotes. With none, it is all after.
func cutLast(text string, separator byte) (before, after string) {
	quoted := false
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case text[i] == '"' && !endsInEscape(text[:i]):
			quoted = !quoted
		case text[i] == separator && !quoted:
			return text[:i], text[i+1:]
		}
	}
	return "", text
}

// endsInEscape reports whether text ends in a backslash that is not itself escaped.
func endsInEscape(text string) bool {
	backslashes := len(text) - len(strings.TrimRight(text, `\`))
	return backslashes%2 == 1
}

// longestNode is ample for an IPv6 address with a zone and a port, even if each byte is escaped.
const longestNode = 256

// parseNode reads the value of "for". It returns the zero Addr for "unknown" and for a hidden name.
func parseNode(node string) netip.Addr {
	node = strings.TrimSpace(node)
	if len(node) > longestNode {
		return netip.Addr{}
	}
	if len(node) >= 2 && node[0] == '"' && node[len(node)-1] == '"' {
		node = strings.ReplaceAll(node[1:len(node)-1], `\`, "")
	}
	node, _, _ = strings.Cut(node, ":_") // a hidden port
	return parseHop(node)
}
