package limiter

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash"
	"math/big"
	"strconv"

	"github.com/limiter/limiter/internal/ledger"
)

// A keyring derives codes. Redis stores a random nonce and a keyed tag of the
// digits. With a secret, the nonce gives the digits again for a resend; without
// one, neither says anything. These derivations are part of the storage format.
type keyring struct {
	length int
	first  string                      // the name of the secret that issues
	macs   map[string]func() hash.Hash // by name; a function keeps the secret from fmt
}

func newKeyring(secrets [][]byte, length int) keyring {
	k := keyring{length: length, macs: map[string]func() hash.Hash{}}
	for i, secret := range secrets {
		secret = bytes.Clone(secret)
		mac := func() hash.Hash { return hmac.New(sha256.New, secret) }
		// The length is in the name, so that changing it retires the live codes.
		name := text(sum(mac(), "name", strconv.Itoa(length))[:6])
		if k.macs[name] = mac; i == 0 {
			k.first = name
		}
	}
	return k
}

// draft returns a new code for Issue to store.
func (k keyring) draft(scope string, t Target) *ledger.Code {
	nonce := rand.Text()
	code := k.guess(scope, t, k.digits(k.first, nonce, scope, t))
	code.Secret, code.Nonce = k.first, nonce
	return code
}

// guess returns digits as Redis may see them: a tag under each secret.
func (k keyring) guess(scope string, t Target, digits string) *ledger.Code {
	target := text(sum(sha256.New(), t.Purpose, t.Session)[:18])
	code := &ledger.Code{Scope: scope, To: t.To, Target: target, Tags: map[string]string{}}
	for name, mac := range k.macs {
		code.Tags[name] = text(sum(mac(), "tag", scope, t.To, t.Purpose, t.Session, digits)[:18])
	}
	return code
}

// digits reduces 256 bits to the code, which leaves a bias below 2^-220.
func (k keyring) digits(secret, nonce, scope string, t Target) string {
	n := new(big.Int).SetBytes(sum(k.macs[secret](), "digits", scope, t.To, t.Purpose, t.Session, nonce))
	codes := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(k.length)), nil)
	return fmt.Sprintf("%0*d", k.length, n.Mod(n, codes))
}

// sum hashes the fields, each after its length, so that no two lists hash alike.
func sum(h hash.Hash, fields ...string) []byte {
	for _, field := range fields {
		h.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(field))), field...))
	}
	return h.Sum(nil)
}

func text(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }
