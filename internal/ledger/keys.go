package ledger

import (
	"strconv"
	"strings"
)

// A key is PREFIX:{NAME:SUBJECT}:COUNTER. The braces are a Cluster hash tag,
// which puts all of one subject's keys on one shard.

// Scope returns what the keys of one limiter begin with.
func Scope(prefix, name string) string { return prefix + ":{" + name + ":" }

// writeKey writes a key. The subject is escaped so that it cannot end the tag.
func writeKey(b *strings.Builder, scope, subject, suffix string) {
	b.WriteString(scope)
	b.WriteString(escaper.Replace(subject))
	b.WriteString(suffix)
}

var escaper = strings.NewReplacer("%", "%25", "}", "%7D")

var roleNames = [...]string{Plain: "", Send: "send.", Guess: "guess.", Hold: "hold."}

// suffix returns what follows the subject in the entry's key. It never depends
// on N or Rate, so that changing a number keeps what was used.
func (e *Entry) suffix() string {
	s := "}:" + roleNames[e.Role]
	if e.Shadow {
		s += "shadow."
	}
	s += string(e.Kind)
	if e.Kind == Between {
		s += strconv.FormatInt(e.Start, 10) + "+"
	}
	return s + strconv.FormatInt(e.Span, 10)
}

func (c *Code) suffix() string { return "}:code." + c.Target }
