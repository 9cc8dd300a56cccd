package integration

import (
	"archive/zip"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/limiter/limiter/internal/redistest"
)

const modulePath = "github.com/limiter/limiter"

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", command, out)
	return strings.TrimSpace(string(out))
}

func startProgram(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// publish puts the checkout where the go command can fetch it: as v0.0.1 in a
// module proxy's directory, and as v0.0.2 in a git repository.
func publish(t *testing.T) (proxy, repository string) {
	proxy, repository = t.TempDir(), filepath.Join(t.TempDir(), "limiter")
	versions := filepath.Join(proxy, modulePath, "@v")
	require.NoError(t, os.MkdirAll(versions, 0o700))
	file, err := os.Create(filepath.Join(versions, "v0.0.1.zip"))
	require.NoError(t, err)
	require.NoError(t, modzip.CreateFromDir(file, module.Version{Path: modulePath, Version: "v0.0.1"}, ".."))
	require.NoError(t, file.Close())
	goMod, err := os.ReadFile("../go.mod")
	require.NoError(t, err)
	for name, content := range map[string]string{"list": "v0.0.1", "v0.0.1.info": `{"Version":"v0.0.1"}`, "v0.0.1.mod": string(goMod)} {
		require.NoError(t, os.WriteFile(filepath.Join(versions, name), []byte(content), 0o600))
	}

	archive, err := zip.OpenReader(file.Name())
	require.NoError(t, err)
	defer archive.Close()
	unpacked := t.TempDir()
	require.NoError(t, os.CopyFS(unpacked, archive))
	require.NoError(t, os.Rename(filepath.Join(unpacked, modulePath+"@v0.0.1"), repository))
	run(t, repository, nil, "sh", "-ec", "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test; git tag v0.0.2")
	return proxy, repository
}

func TestEachExampleRunsInAModuleOfItsOwn(t *testing.T) {
	if testing.Short() {
		t.Skip("builds every example three times")
	}
	proxy, repository := publish(t)
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	// A module cache of its own keeps these versions out of the real one, which serves it.
	proxies := "file://" + run(t, ".", nil, "go", "env", "GOMODCACHE") + "/cache/download," + run(t, ".", nil, "go", "env", "GOPROXY")
	env := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOWORK=off", "GOSUMDB=off", "GOPROXY=" + proxies, "REDIS_URL="}

	for name, way := range map[string]struct {
		install string
		env     []string
	}{
		"by the README": {regexp.MustCompile(`(?m)^go mod edit .*`).FindString(string(readme)), nil},
		"from a zip":    {"go get " + modulePath + "@v0.0.1", []string{"GOPROXY=file://" + proxy + "," + proxies}},
		"from git": {"go get " + modulePath + "@v0.0.2", []string{
			"GONOPROXY=" + modulePath, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(repository, "..", t.Name()[strings.Index(t.Name(), "/")+1:]) // beside the clone
			require.NoError(t, os.CopyFS(dir, os.DirFS("../examples")))
			require.NotEmpty(t, way.install)
			run(t, dir, append(env, way.env...), "sh", "-ec",
				"rm metrics/go.*\ngo mod init example.com/mine\n"+way.install+"\ngo get github.com/prometheus/client_golang@v1.23.2\ngo mod tidy\n"+
					"go test ./quickstart\ngo build -o bin/ ./...")
			tryExamples(t, filepath.Join(dir, "bin"))
		})
	}
}

func tryExamples(t *testing.T, bin string) {
	printed := map[string]string{"sms": "refused by cooldown", "plays": "4 plays, 25% completed", "cache": "5 reached the source", "tickets": "slot-3: "}
	served := map[string]string{"quickstart": "GET /", "api": "GET /", "login": "GET /", "metrics": "GET /", "votes": "POST /vote/tea"}
	programs, err := os.ReadDir(bin)
	require.NoError(t, err)
	assert.Len(t, programs, len(printed)+len(served))

	for name, want := range printed {
		assert.Contains(t, run(t, bin, []string{"REDIS_URL="}, "./"+name), want)
	}
	for name, request := range served {
		addr := "127.0.0.1:" + redistest.FreePort(t)
		cmd := exec.Command(filepath.Join(bin, name), "-addr", addr)
		cmd.Env = []string{}
		startProgram(t, cmd)
		method, path, _ := strings.Cut(request, " ")
		req, err := http.NewRequestWithContext(t.Context(), method, "http://"+addr+path, nil)
		require.NoError(t, err)
		req.Close = true
		eventually(t, name+" answers", func() bool {
			res, err := http.DefaultClient.Do(req)
			return err == nil && res.Body.Close() == nil && assert.Equal(t, http.StatusOK, res.StatusCode, name)
		})
	}
}
