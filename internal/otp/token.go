package otp

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"time"
)

// A device token is its expiry, some random bytes and a signature, in base64.
const (
	expirySize    = 8 // Unix milliseconds
	bodySize      = expirySize + 4
	signatureSize = 18
)

func (m mac) sign(name, to string, body []byte) []byte {
	return m.sum("device", name, to, string(body))[:signatureSize]
}

// Token returns a device token for a recipient of the codes with that name.
func (k *Keyring) Token(name, to string, expires time.Time) string {
	body := make([]byte, bodySize)
	binary.BigEndian.PutUint64(body, uint64(expires.UnixMilli()))
	rand.Read(body[expirySize:])
	return text(append(body, k.macs[k.First].sign(name, to, body)...))
}

// Trusts reports whether any of the secrets made the token for the recipient, and it is still good.
func (k *Keyring) Trusts(token, name, to string, now time.Time) bool {
	if len(token) != base64.RawURLEncoding.EncodedLen(bodySize+signatureSize) {
		return false
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(raw) < bodySize {
		return false
	}
	if expires := int64(binary.BigEndian.Uint64(raw)); now.UnixMilli() >= expires {
		return false
	}
	for _, m := range k.macs {
		if hmac.Equal(raw[bodySize:], m.sign(name, to, raw[:bodySize])) {
			return true
		}
	}
	return false
}
