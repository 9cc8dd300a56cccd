package integration

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

func TestTheAPIExampleLimitsACrawlerThroughAnOutage(t *testing.T) {
	if testing.Short() {
		t.Skip("builds an example")
	}
	server, dir, addr := redistest.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"), t.TempDir(), "127.0.0.1:"+redistest.FreePort(t)
	harness.Run(t, "..", nil, "go", "build", "-o", dir, "./examples/api")
	logged, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = logged.Close() })
	cmd := exec.Command(filepath.Join(dir, "api"), "-addr", addr)
	cmd.Env, cmd.Stderr = []string{"REDIS_URL=" + server.URL()}, logged
	harness.Start(t, cmd)

	crawler := &http.Client{Transport: &http.Transport{}}
	defer crawler.CloseIdleConnections()
	get := func() (status int) {
		res, err := crawler.Get("http://" + addr)
		if err != nil {
			return 0
		}
		defer func() { _ = res.Body.Close() }()
		_, _ = io.Copy(io.Discard, res.Body)
		return res.StatusCode
	}
	countedInRedis := func() bool { return get() != 0 && says(server, `crawlers:127\.0\.0\.1`, "KEYS", "*") }

	eventually(t, "the crawler is counted in Redis", countedInRedis)
	assert.Contains(t, harness.Run(t, dir, nil, "cat", "log"), "maxmemory-policy is allkeys-lru", "it logs what doctor finds")

	server.Kill()
	statuses, began := map[int]int{}, time.Now()
	eventually(t, "the crawler has had three seconds' quota", func() bool {
		statuses[get()]++
		return statuses[http.StatusOK] == 15
	})
	assert.Greater(t, time.Since(began), 1990*time.Millisecond, "the third five come two seconds after the first")
	assert.Equal(t, map[int]int{http.StatusOK: 15, http.StatusTooManyRequests: statuses[http.StatusTooManyRequests]}, statuses)

	server.Restart()
	t.Logf("counted in Redis again after %v", eventually(t, "the crawler is counted in Redis again", countedInRedis))
}
