package integration

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// checkClosed checks that 64 callers all fail closed, with an error that names cause.
func checkClosed(t *testing.T, pool limiter.Pool, cause string) {
	l := build(t, pool, "sms", hourly, limiter.WithFailOpen(), limiter.WithTimeout(patience))
	atOnce(64, func(i int) {
		for range 5 {
			res, err := l.Allow(ctx, fmt.Sprint(i))
			if !assert.False(t, res.Allowed) || !assert.ErrorContains(t, err, cause) {
				return
			}
		}
	})
}

// expired returns a certificate like good, signed by good, whose time is over.
func expired(t *testing.T, good tls.Certificate) tls.Certificate {
	issuer, err := x509.ParseCertificate(good.Certificate[0])
	require.NoError(t, err)
	key := good.PrivateKey.(*ecdsa.PrivateKey)
	template := &x509.Certificate{DNSNames: []string{"client"}, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), key)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// This test runs alone: reading the reason for a rejection is a race with the server's reset.
func TestABadClientCertificateNeverOpens(t *testing.T) {
	start, secure := mutualTLS(t)
	_, stranger := mutualTLS(t)
	for _, password := range []string{"", "secret"} { // AUTH moves the first write into the dial
		server := start(t, "", "--requirepass", password)
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			for name, certificate := range map[string]tls.Certificate{
				"none": {}, "expired": expired(t, secure.Certificates[0]), "another authority's": stranger.Certificates[0],
			} {
				config := &tls.Config{
					RootCAs: secure.RootCAs, MaxVersion: version,
					GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
				}
				t.Run(fmt.Sprintf("%s, %s, password %q", name, tls.VersionName(version), password), func(t *testing.T) {
					withEachClient(t, func(t *testing.T, c client) {
						checkClosed(t, c.single(t, settings{tls: config, password: password}, server.Addr).pool, "certificate")
					})
				})
			}
		}
	}
}

func TestAMissingPasswordNeverOpens(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	withEachClient(t, func(t *testing.T, c client) { checkClosed(t, c.single(t, settings{}, server.Addr).pool, "password") })
}

func TestADeniedCommandIsAnErrorThatChargesAtMostOnceAndLeavesNoKeyForGood(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"-rpush", "-pexpire"} {
		server := redistest.Start(t)
		server.Do("ACL", "SETUSER", "APP_READONLY", "on", ">secret", "~*", "+@all", denied)
		policy := limiter.Policy{limiter.Window(10, time.Hour), limiter.Sliding(10, time.Hour)}
		l := build(t, newPool(t, "redis://APP_READONLY:secret@"+server.Addr), "sms", policy, limiter.WithFailOpen(), limiter.WithTimeout(patience))
		res, err := l.Allow(ctx, "alice")
		assert.ErrorContains(t, err, "permission", denied)
		assert.False(t, res.Allowed, denied)
		assert.LessOrEqual(t, used(t, build(t, server.Pool(), "sms", policy), "alice"), 1, denied)
		keys, _ := redis.Strings(server.Do("KEYS", "*"), nil)
		for _, key := range keys {
			assert.Positive(t, server.Do("PTTL", key), key)
		}
	}
}

func TestOneLimitersDeniedPrefixDoesNotFailTheOthers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("ACL", "SETUSER", "app", "on", ">secret", "~rl:*", "+@all")
	withEachClient(t, func(t *testing.T, c client) {
		pool, patient := c.single(t, settings{user: "app", password: "secret"}, server.Addr).pool, limiter.WithTimeout(patience)
		good, bad := build(t, pool, c.name, roomy, patient), build(t, pool, "sms", roomy, patient, limiter.WithPrefix("other"))
		atOnce(200, func(i int) {
			if i%2 == 0 {
				_, err := good.Allow(ctx, "alice")
				assert.NoError(t, err)
			} else if _, err := bad.Allow(ctx, "alice"); assert.ErrorContains(t, err, "permission") {
				assert.NotContains(t, err.Error(), "alice")
			}
		})
		assert.Equal(t, 100, used(t, good, "alice"))
	})
}

// protectedServer returns the address of a stand-in for a Redis in protected mode, which
// treats only a client on another host so.
func protectedServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "-DENIED Redis is running in protected mode because protected mode is enabled.\r\n")
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestProtectedModeNeverOpens(t *testing.T) {
	addr := protectedServer(t)
	withEachClient(t, func(t *testing.T, c client) {
		for _, s := range []settings{{}, {password: "secret", db: 1}} {
			checkClosed(t, c.single(t, s, addr).pool, "protected")
		}
		checkClosed(t, c.cluster(t, settings{}, addr).pool, "protected")
	})
}
