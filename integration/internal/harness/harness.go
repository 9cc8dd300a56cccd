// Package harness runs programs and waits for them, for this module's tests.
package harness

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait for a server. These tests prove that service comes
// back; the root module's prove how soon, on a simulated clock.
const Patience = 60 * time.Second

// Eventually waits until something holds, and returns how long that took.
func Eventually(t *testing.T, what string, holds func() bool) time.Duration {
	t.Helper()
	began := time.Now()
	for !holds() {
		require.Less(t, time.Since(began), Patience, "waiting until %s", what)
		time.Sleep(2 * time.Millisecond)
	}
	return time.Since(began).Round(time.Millisecond)
}

// Run runs a command that must succeed, and returns its output.
func Run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", command, out)
	return strings.TrimSpace(string(out))
}

// Start starts a program that is killed when the test ends.
func Start(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// Mistype returns another code of the same length.
func Mistype(code string) string { return string(code[0]^1) + code[1:] }
