// Package otp derives one-time codes, device tokens and hashed subjects from
// secrets, and reads codes as people type them. The derivations are part of the
// storage format.
package otp

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash"
	"math"
	"strconv"
	"sync"
)

// A Target is what a code is for.
type Target struct{ Scope, To, Purpose, Session string }

// Name returns what tells the target's key from the recipient's other codes.
func (t Target) Name() string { return text(sum(sha256.New(), t.Purpose, t.Session)[:18]) }

// NameOfSpelling is Name for a recipient whose keys are those of another spelling. The
// name is not secret, so give it the recipient as keys may show it.
func (t Target) NameOfSpelling(spelling string) string {
	return text(sum(sha256.New(), t.Purpose, t.Session, spelling)[:18])
}

// A Keyring derives codes. A store holds a random nonce and a keyed tag of the
// digits. With a secret, the nonce gives the digits again for a resend. Without
// one, neither says anything.
type Keyring struct {
	Length int
	First  string         // the name of the secret that issues
	macs   map[string]mac // by name
}

// A mac has the HMACs of one secret, since setting one up costs as much as using it. It prints no secret.
type mac struct{ spare *sync.Pool }

func newMAC(secret []byte) mac {
	secret = bytes.Clone(secret)
	return mac{&sync.Pool{New: func() any { return hmac.New(sha256.New, secret) }}}
}

func (m mac) sum(fields ...string) []byte {
	h := m.spare.Get().(hash.Hash)
	defer m.spare.Put(h)
	h.Reset()
	return sum(h, fields...)
}

// NewKeyring returns a keyring for codes of a length.
func NewKeyring(secrets [][]byte, length int) *Keyring {
	k := &Keyring{Length: length, macs: map[string]mac{}}
	for i, secret := range secrets {
		m := newMAC(secret)
		// The length is in the name, so that changing it ends the live codes.
		name := text(m.sum("name", strconv.Itoa(length))[:6])
		k.macs[name] = m
		if i == 0 {
			k.First = name
		}
	}
	return k
}

// Tags returns digits as a store may see them: a tag under each secret, by the secret's name.
func (k *Keyring) Tags(t Target, digits string) map[string]string {
	tags := make(map[string]string, len(k.macs))
	for name, m := range k.macs {
		tags[name] = text(m.sum("tag", t.Scope, t.To, t.Purpose, t.Session, digits)[:18])
	}
	return tags
}

// Digits returns the code of a nonce. It reduces 256 bits to the code, which
// leaves a bias below 2^-220.
func (k *Keyring) Digits(secret, nonce string, t Target) string {
	codes := uint64(math.Pow10(k.Length))
	var code uint64
	for _, b := range k.macs[secret].sum("digits", t.Scope, t.To, t.Purpose, t.Session, nonce) {
		code = (code<<8 + uint64(b)) % codes
	}
	return fmt.Sprintf("%0*d", k.Length, code)
}

// SubjectHasher returns a function that gives the keyed hash of a limiter's subject.
func SubjectHasher(secret []byte) func(name, subject string) string {
	m := newMAC(secret)
	return func(name, subject string) string { return text(m.sum("subject", name, subject)[:18]) }
}

// sum hashes the fields, each after its length, so that no two lists hash alike.
func sum(h hash.Hash, fields ...string) []byte {
	size := 0
	for _, field := range fields {
		size += 8 + len(field)
	}
	message := make([]byte, 0, max(size, sha256.Size))
	for _, field := range fields {
		message = append(binary.BigEndian.AppendUint64(message, uint64(len(field))), field...)
	}
	h.Write(message)
	return h.Sum(message[:0])
}

func text(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }
