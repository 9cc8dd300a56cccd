package release

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// sources returns the directories of a release and of the working tree.
func sources(t *testing.T, commit string) (released, current string) {
	released = t.TempDir()
	require.NoError(t, Extract(commit, released))
	current, err := Root()
	require.NoError(t, err)
	return released, current
}

// compile builds a program in the module in dir, and returns its path.
func compile(t *testing.T, dir string, program ...string) string {
	binary := filepath.Join(t.TempDir(), "program")
	// With -trimpath the build cache works although the release's directory is new each time.
	_, err := run("go", append([]string{"-C", dir, "build", "-trimpath", "-o", binary}, program...)...)
	require.NoError(t, err)
	return binary
}

// A call and an answer are the messages of testdata/worker.
type (
	call struct {
		Op, Prefix, Policy, Subject, Digits, Token string
		Cost, Receipt                              int
		Hashed                                     bool
	}
	answer struct {
		Result                 limiter.Result
		Err, Digits, Token     string
		ExpiresIn, ResendAfter time.Duration
		Receipt, Units         int
	}
)

// A worker makes a call in a process of one version of the library.
type worker func(call) answer

func startWorker(t *testing.T, binary string, args ...string) worker {
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	calls, answers := json.NewEncoder(in), json.NewDecoder(out)
	return func(c call) (a answer) {
		require.NoError(t, calls.Encode(c))
		require.NoError(t, answers.Decode(&a), "%+v", c)
		return a
	}
}

// binaries are one program, built from each version.
type binaries struct{ released, current string }

// compileWorkers builds the files of testdata/worker from a release and from the working tree.
func compileWorkers(t *testing.T, commit string, files ...string) binaries {
	redistest.Start(t) // skips if there is no Redis
	released, current := sources(t, commit)
	for i, name := range files {
		files[i] = filepath.Join(current, "integration", "release", "testdata", "worker", name)
	}
	return binaries{compile(t, released, files...), compile(t, current, files...)}
}

// A fleet is a worker of each version on one server, whose clock the test moves.
type fleet struct {
	released, current worker
	clock             *redistest.Frozen
}

func (b binaries) start(t *testing.T) fleet {
	lua, err := os.ReadFile("../../internal/redistest/clock.lua")
	require.NoError(t, err)
	server := redistest.Start(t)
	return fleet{
		released: startWorker(t, b.released, server.URL(), string(lua)),
		current:  startWorker(t, b.current, server.URL(), string(lua)),
		clock:    server.Freeze(time.Date(2026, 1, 31, 15, 58, 0, 0, time.UTC)), // 23:58 in Shanghai
	}
}
