package store

import (
	"encoding/binary"
	"hash/maphash"
	"strconv"
)

// A Kind is an algorithm.
type Kind uint8

// The first four kinds are fixed windows, each an integer with a TTL.
const (
	Window Kind = iota + 1
	Cooldown
	Between
	Block
	Sliding
	Bucket
	Slots
	Backoff
)

// CountsCalls reports whether every call costs 1, whatever its cost.
func (k Kind) CountsCalls() bool { return k == Cooldown || k == Block || k == Slots || k == Backoff }

// A Limit is an amount, an algorithm and the counter to apply them to. It never
// changes once it is in a Check.
type Limit struct {
	Key Key
	Shape
	// Name and Quiet are for the caller's results. Stores ignore them.
	Name  string
	Quiet bool // reported only while it refuses
}

// A Shape is the part of a Limit that an algorithm reads.
type Shape struct {
	N      int64 // the most that may be in use
	Span   int64 // also the lease of Slots, and the time until a Backoff forgets
	Rate   int64 // Bucket: the refill in each Span
	Start  int64 // Between
	Waits  Waits // Backoff
	Kind   Kind
	Shadow bool
}

// Waits is a list of spans. It is a string so that a Shape can be compared.
type Waits string

// Append returns w with one more span.
func (w Waits) Append(span int64) Waits {
	return Waits(binary.LittleEndian.AppendUint64([]byte(w), uint64(span)))
}

// Len returns the number of spans.
func (w Waits) Len() int { return len(w) / 8 }

// At returns span i.
func (w Waits) At(i int) int64 { return int64(binary.LittleEndian.Uint64([]byte(w[8*i : 8*i+8]))) }

// Counter returns the name of the shape's counter, which is part of the storage
// format. It never depends on N or Rate, so that changing a number keeps what was used.
func (s *Shape) Counter() string {
	if s.Kind == Block {
		return "block" // a shadow reads the same one
	}
	name := make([]byte, 0, 64)
	if s.Shadow {
		name = append(name, "shadow."...)
	}
	name = append(name, counterNames[s.Kind]...)
	if s.Kind == Between {
		name = append(strconv.AppendInt(name, s.Start, 10), '+')
	}
	if s.Kind != Slots {
		name = strconv.AppendInt(name, s.Span, 10)
	}
	return string(name)
}

var counterNames = [...]string{Window: "w", Cooldown: "c", Between: "p", Sliding: "s", Bucket: "b", Slots: "slots", Backoff: "backoff"}

// Scope returns what the keys of one limiter begin with.
func Scope(prefix, name string) string { return prefix + ":{" + name + ":" }

// A Key names one counter or code of each subject in a scope.
type Key struct {
	hash, scopeHash uint64
	Scope, Name     string
}

var seed = maphash.MakeSeed()

// NewKey returns a key.
func NewKey(scope, name string) Key {
	return Key{maphash.Comparable(seed, [2]string{scope, name}), maphash.String(seed, scope), scope, name}
}

// Hash returns a hash of the subject's key. It differs between processes.
func (k *Key) Hash(subject string) uint64 { return k.hash ^ maphash.String(seed, subject) }

// SubjectHash returns a hash that is the same for all of the subject's keys in the scope.
func (k *Key) SubjectHash(subject string) uint64 {
	return 31*k.scopeHash + maphash.String(seed, subject)
}
