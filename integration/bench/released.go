package main

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/limiter/limiter/integration/release"
)

// runWithRelease builds this program again with the last release in it, and
// runs it. The release gets another import path, beneath this package, through
// an overlay: nothing is written to the working tree.
func runWithRelease(args []string) {
	s := &scope{}
	defer s.close()
	temp, here := s.TempDir(), filepath.Join(must(release.Root()), "integration", "bench")
	check(release.Extract(release.Latest, temp))

	overlay := map[string]string{}
	add := func(name, text string) {
		text = strings.ReplaceAll(text, `"`+release.Module, `"`+release.Module+"/integration/bench/released")
		file := must(os.CreateTemp(temp, "overlay"))
		must(file.WriteString(text))
		check(file.Close())
		overlay[filepath.Join(here, name)] = file.Name()
	}
	check(fs.WalkDir(os.DirFS(temp), ".", func(name string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(name); ext == ".go" || ext == ".lua" {
			add(filepath.Join("released", name), string(must(os.ReadFile(filepath.Join(temp, name)))))
		}
		return err
	}))
	source := string(must(os.ReadFile(filepath.Join(here, "ours.go"))))
	add("ours_released.go", strings.ReplaceAll(source, "workingTree", "lastRelease")+"\nfunc init() { released = lastRelease{}.open }\n")

	file, program := filepath.Join(temp, "overlay.json"), filepath.Join(temp, "bench")
	check(os.WriteFile(file, must(json.Marshal(map[string]any{"Replace": overlay})), 0o600))
	for _, cmd := range []*exec.Cmd{exec.Command("go", "-C", here, "build", "-overlay", file, "-o", program), exec.Command(program, args...)} {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		check(cmd.Run())
	}
}
