package redisstore

import (
	"strings"

	"github.com/limiter/limiter/internal/store"
)

// A key is PREFIX:{NAME:SUBJECT}:COUNTER, or PREFIX:{SHARDKEY}{NAME:SUBJECT}:COUNTER. The
// first braces are a Cluster hash tag, which puts all the keys that have it on one shard.

// escaper keeps a subject or a shard key from ending its braces.
var escaper = strings.NewReplacer("%", "%25", "}", "%7D")

// A key is the parts of a key's name.
type key struct {
	*store.Key
	subject, suffix string
}

// writeTo appends the name to b, and returns it.
func (k key) writeTo(b *strings.Builder) string {
	from := b.Len()
	shardKey, subject := store.SplitSubject(k.subject)
	if shardKey == "" {
		b.WriteString(k.Scope)
	} else {
		prefix, name, _ := strings.Cut(k.Scope, "{")
		b.WriteString(prefix)
		b.WriteString("{")
		b.WriteString(escaper.Replace(shardKey))
		b.WriteString("}{")
		b.WriteString(name)
	}
	b.WriteString(escaper.Replace(subject))
	b.WriteString("}:")
	b.WriteString(k.Name)
	b.WriteString(k.suffix)
	return b.String()[from:]
}

// size returns enough bytes for the name, if nothing in it is escaped.
func (k key) size() int {
	return len(k.Scope) + len(k.subject) + len("}:") + len(k.Name) + len(k.suffix)
}

func (k key) hashTag() store.HashTag { return store.HashTagOf(k.Scope, k.subject) }

func (k key) String() string {
	var b strings.Builder
	b.Grow(k.size())
	return k.writeTo(&b)
}

// keys yields the job's keys: one for each check, and then its code, or its marker and its tombstones.
func (j job) keys(yield func(key) bool) {
	for i := range j.Checks {
		if c := &j.Checks[i]; !yield(key{Key: &c.Key, subject: c.Subject}) {
			return
		}
	}
	if j.Code != nil && !yield(key{Key: j.Code.Key, subject: j.Code.Subject}) {
		return
	}
	if j.Op != store.Update {
		return
	}
	if j.hasMarker && !yield(key{Key: &j.Marker.Key, subject: j.Marker.Subject}) {
		return
	}
	for i := range j.Checks {
		if c := &j.Checks[i]; j.declaresTombstone(c) && !yield(key{&c.Key, c.Subject, tombstoneSuffix}) {
			return
		}
	}
}

func (j job) keyCount() (count int) {
	for range j.keys {
		count++
	}
	return count
}

// mainKey returns the key by which the job is routed: that of its code, or of its last check.
func (j job) mainKey() key {
	if j.Code != nil {
		return key{Key: j.Code.Key, subject: j.Code.Subject}
	}
	last := &j.Checks[len(j.Checks)-1]
	return key{Key: &last.Key, subject: last.Subject}
}

func routingKey(j job) string { return j.mainKey().String() }

// tagKey returns a key that stands for a hash tag, and is never written. A proxy that ignores
// hash tags still sends all the script calls that begin with it to one shard.
func tagKey(tag store.HashTag) string { return tag.Start + escaper.Replace(tag.Text) + "}:shard" }
