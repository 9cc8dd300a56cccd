package integration

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

const modulePath = "github.com/limiter/limiter"

// publish puts the library's two modules where the go command can fetch them:
// as v0.0.1 in a module proxy's directory, and in a git repository, with no tag.
func publish(t *testing.T) (proxy, repository string) {
	proxy, repository = t.TempDir(), filepath.Join(t.TempDir(), "limiter")
	for _, dir := range []string{".", "goredis"} {
		version := module.Version{Path: path.Join(modulePath, dir), Version: "v0.0.1"}
		var archive bytes.Buffer
		require.NoError(t, modzip.CreateFromDir(&archive, version, filepath.Join("..", dir)))
		goMod, err := os.ReadFile(filepath.Join("..", dir, "go.mod"))
		require.NoError(t, err)
		require.NoError(t, os.CopyFS(filepath.Join(proxy, version.Path, "@v"), fstest.MapFS{
			"list": {Data: []byte("v0.0.1")}, "v0.0.1.info": {Data: []byte(`{"Version":"v0.0.1"}`)},
			"v0.0.1.mod": {Data: goMod}, "v0.0.1.zip": {Data: archive.Bytes()},
		}))

		zipped, err := zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
		require.NoError(t, err)
		files, err := fs.Sub(zipped, version.String())
		require.NoError(t, err)
		require.NoError(t, os.CopyFS(filepath.Join(repository, dir), files))
	}
	// In a git worktree, .git is a file. The zip includes it, and it leads to the real repository.
	require.NoError(t, os.RemoveAll(filepath.Join(repository, ".git")))
	harness.Run(t, repository, nil, "sh", "-ec", "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test")
	return proxy, repository
}

func TestEachExampleRunsInAModuleOfItsOwn(t *testing.T) {
	if testing.Short() {
		t.Skip("builds every example in a new module")
	}
	proxy, repository := publish(t)
	commit := harness.Run(t, repository, nil, "git", "rev-parse", "HEAD")
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	replace := regexp.MustCompile(`(?m)^go mod edit .*`).FindString(string(readme))
	require.NotEmpty(t, replace)
	// A module cache of its own keeps these versions out of the real one, which serves it.
	proxies := "file://" + harness.Run(t, ".", nil, "go", "env", "GOMODCACHE") + "/cache/download," + harness.Run(t, ".", nil, "go", "env", "GOPROXY")
	env := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath -ldflags=-w", "GOWORK=off", "GOSUMDB=off", "GOPROXY=" + proxies, "REDIS_URL="}

	for name, way := range map[string]struct {
		root, both string // the commands that add the root module, and goredis with it
		env        []string
		all        bool // whether to run every example; a zip is where a file could be missing
	}{
		"by the README": {replace, replace + "\ngo mod edit -replace " + modulePath + "/goredis=../limiter/goredis", nil, false},
		"from a zip": {
			"go get " + modulePath + "@v0.0.1", fmt.Sprintf("go get %s@v0.0.1 %[1]s/goredis@v0.0.1", modulePath),
			[]string{"GOPROXY=file://" + proxy + "," + proxies}, true,
		},
		"from git": {"go get " + modulePath + "@" + commit, fmt.Sprintf("go get %s@%s %[1]s/goredis@%[2]s", modulePath, commit), []string{
			"GONOPROXY=" + modulePath, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath,
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(repository, "..", path.Base(t.Name())) // beside the clone
			env := append(env, way.env...)
			require.NoError(t, os.CopyFS(filepath.Join(dir, "quickstart"), os.DirFS("../examples/quickstart")))
			harness.Run(t, dir, env, "sh", "-ec", "go mod init example.com/mine\n"+way.root+"\ngo mod tidy\ngo test ./quickstart")
			if way.all {
				require.NoError(t, os.RemoveAll(filepath.Join(dir, "quickstart")))
				require.NoError(t, os.CopyFS(dir, os.DirFS("../examples")))
				// The dependencies of gateway and gin take minutes to fetch and compile. Their own modules test them.
				harness.Run(t, dir, env, "sh", "-ec",
					"rm -rf gateway gin metrics/go.*\ngo get github.com/prometheus/client_golang@v1.24.1\ngo mod tidy\ngo build -o bin/ ./...")
				tryExamples(t, filepath.Join(dir, "bin"))
			}
			assert.NotContains(t, harness.Run(t, dir, nil, "cat", "go.mod"), "go-redis", "only those who ask for go-redis get it")

			dir += "-goredis"
			require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/goredis")))
			harness.Run(t, dir, env, "sh", "-ec", "go mod init example.com/mine\n"+way.both+"\ngo mod tidy\ngo build")
			assert.Equal(t, "true 9\nfalse 9\ncode accepted: true", harness.Run(t, dir, nil, "./mine", redistest.Start(t).Addr))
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
		assert.Contains(t, harness.Run(t, bin, []string{"REDIS_URL="}, "./"+name), want)
	}
	for name, request := range served {
		addr := "127.0.0.1:" + redistest.FreePort(t)
		cmd := exec.Command(filepath.Join(bin, name), "-addr", addr)
		cmd.Env = []string{}
		harness.Start(t, cmd)
		method, route, _ := strings.Cut(request, " ")
		req, err := http.NewRequestWithContext(t.Context(), method, "http://"+addr+route, nil)
		require.NoError(t, err)
		req.Close = true
		eventually(t, name+" answers", func() bool {
			res, err := http.DefaultClient.Do(req)
			return err == nil && res.Body.Close() == nil && assert.Equal(t, http.StatusOK, res.StatusCode, name)
		})
	}
}
