package store

import (
	"encoding/binary"
	"hash/maphash"
	"strings"
)

// A stored subject is one string, which also carries the subject's shard key if it has one.
// So whatever only compares or hashes subjects needs no knowledge of shard keys.

const (
	// joined begins a stored subject that goes on with two bytes for the length
	// of its shard key, that shard key, and the subject. No UTF-8 text has this byte.
	joined     = "\xff"
	headerSize = len(joined) + 2
)

// JoinSubject returns the stored subject. The shard key may be empty.
func JoinSubject(shardKey, subject string) string {
	if shardKey == "" && !strings.HasPrefix(subject, joined) {
		return subject
	}
	var length [2]byte
	binary.BigEndian.PutUint16(length[:], uint16(len(shardKey)))
	return joined + string(length[:]) + shardKey + subject
}

// SplitSubject is the reverse of [JoinSubject].
func SplitSubject(stored string) (shardKey, subject string) {
	if !strings.HasPrefix(stored, joined) {
		return "", stored
	}
	length := int(binary.BigEndian.Uint16([]byte(stored[len(joined):headerSize])))
	both := stored[headerSize:]
	return both[:length], both[length:]
}

// A HashTag is the start of a key, up to its first closing brace. Keys with equal hash tags are on one shard.
type HashTag struct {
	Start string // "PREFIX:{NAME:" or, before a shard key, "PREFIX:{"
	Text  string // the subject or the shard key, not yet escaped
}

// HashTagOf returns the hash tag of a stored subject's keys.
func HashTagOf(scope, stored string) HashTag {
	shardKey, subject := SplitSubject(stored)
	if shardKey == "" {
		return HashTag{scope, subject}
	}
	return HashTag{scope[:strings.IndexByte(scope, '{')+1], shardKey}
}

// Hash returns a hash that differs between processes.
func (t HashTag) Hash() uint64 {
	return 31*maphash.String(seed, t.Start) + maphash.String(seed, t.Text)
}
