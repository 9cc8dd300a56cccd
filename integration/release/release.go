// Package release gives access to the source of each release. Its tests check
// that the working tree is compatible with all of them, in its exported
// API and in what it stores. They need a clone with its history.
package release

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// The commits that were released.
const (
	// First defined storage format 1.
	First = "b2c02df208e81b28ae48336bb52836573d92a36e"
	// Second added slots, backoff, blocks, hashed subjects, device tokens, fixed codes and package goredis.
	Second = "9b5d5230445ae016751b3f4c6f12c3d2f48f1036"
	// Latest added prefetching and Usage.
	Latest = "8f81c4094aa45d577c06e8e24df129545448824e"
)

// Module is the library's module path.
const Module = "github.com/limiter/limiter"

// Root returns the top directory of the working tree.
func Root() (string, error) { return run("git", "rev-parse", "--show-toplevel") }

// Extract writes the source of a release into dir, which must exist.
func Extract(commit, dir string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	archive := filepath.Join(dir, "release.tar")
	if _, err := run("git", "-C", root, "archive", "--output", archive, commit); err != nil {
		return err
	}
	_, err = run("tar", "-xf", archive, "-C", dir)
	return err
}

func run(program string, args ...string) (string, error) {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %v: %w: %s", program, args, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}
