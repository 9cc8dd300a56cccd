package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
)

// A KeyFunc returns the subject that a request is charged to. An error or an
// empty key means that the request has none. [Middleware] wraps such an error,
// so that it also matches limiter.ErrInvalid, unless it is [ByIP]'s about an unknown proxy.
type KeyFunc func(*http.Request) (string, error)

// ByHeader keys a request by the SHA-256, in hex, of the header's first value,
// since that is often a secret. A request without the header has no key.
//
// In Authorization and Proxy-Authorization, the letter case of the scheme and
// the spaces after it do not matter: "bearer  k" has the key of "Bearer k".
//
// A client who makes up a value gets a fresh quota, so authenticate first.
func ByHeader(name string) KeyFunc {
	hasScheme := strings.EqualFold(name, "Authorization") || strings.EqualFold(name, "Proxy-Authorization")
	canonical := http.CanonicalHeaderKey(name)
	return func(r *http.Request) (string, error) {
		value := strings.TrimSpace(r.Header.Get(canonical))
		if value == "" {
			return "", fmt.Errorf("httplimit: the request has no %s header", name)
		}
		if end := strings.IndexAny(value, " \t"); hasScheme && end > 0 {
			value = canonicalScheme(value[:end]) + " " + strings.TrimSpace(value[end:])
		}
		sum := sha256.Sum256([]byte(value))
		return hex.EncodeToString(sum[:]), nil
	}
}

// irregularSchemes are the common schemes that are not spelled like "Bearer".
var irregularSchemes = []string{
	"ApiKey", "AWS4-HMAC-SHA256", "DPoP", "GNAP", "HMAC", "HOBA", "JWT", "NTLM", "OAuth",
	"PrivateToken", "SCRAM-SHA-1", "SCRAM-SHA-256", "SharedKey", "SSWS", "vapid",
}

// canonicalScheme returns the usual spelling of an authentication scheme, so
// that the key of a well-formed header is the hash of that header as it is.
func canonicalScheme(scheme string) string {
	for _, usual := range irregularSchemes {
		if strings.EqualFold(scheme, usual) {
			return usual
		}
	}
	return http.CanonicalHeaderKey(scheme)
}
