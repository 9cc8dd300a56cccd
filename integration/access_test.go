package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

func TestAPasswordAndADatabase(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "p@ss/word")
	exercise(t, newPool(t, "redis://:p%40ss%2Fword@"+server.Addr+"/3"))
	server.Dial = []redis.DialOption{redis.DialPassword("p@ss/word")}
	assert.True(t, says(server, `Keyspace\s+db3:`, "INFO", "keyspace"))

	for _, url := range []string{"redis://:guess@" + server.Addr, server.URL()} {
		l := build(t, newPool(t, url), "sms", hourly, limiter.WithFailOpen())
		for range 5 {
			res, err := l.Allow(ctx, "alice")
			require.ErrorIs(t, err, limiter.ErrUnavailable)
			assert.NotContains(t, err.Error(), "guess")
			assert.False(t, res.Allowed, "a wrong password is no outage")
		}
	}
}

// addDocumentedUser runs the ACL lines of the manual: the first, and on a Cluster the second.
func addDocumentedUser(t *testing.T, server *redistest.Server, lines int) (url string) {
	manual, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	found := regexp.MustCompile(`(?m)^ACL (SETUSER .*)$`).FindAllStringSubmatch(string(manual), -1)
	for _, line := range found[:lines] {
		server.Do("ACL", redis.Args{}.AddFlat(strings.Fields(line[1]))...)
	}
	return "redis://limiter:PASSWORD@" + server.Addr
}

func TestTheDocumentedUserHasAllItNeeds(t *testing.T) {
	server := redistest.Start(t)
	exercise(t, newPool(t, addDocumentedUser(t, server, 1)+"/1"))
	assert.Empty(t, server.Do("ACL", "LOG"), "nothing was denied")
}

func TestTLS(t *testing.T) {
	// The standard library's test certificate is good for 127.0.0.1.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "redis.pem")
	require.NoError(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	port := redistest.FreePort(t)
	redistest.Start(t, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
	url := "rediss://" + net.JoinHostPort("127.0.0.1", port)

	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	exercise(t, newPool(t, url, redis.DialTLSConfig(&tls.Config{RootCAs: roots})))

	res, err := build(t, newPool(t, url), "sms", hourly, limiter.WithFailOpen()).Allow(ctx, "alice")
	assert.ErrorAs(t, err, new(x509.UnknownAuthorityError))
	assert.False(t, res.Allowed, "a bad certificate is no outage")
}
