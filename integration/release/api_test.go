package release

import (
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

// publicAPI loads the packages that importers can use from the module in dir.
func publicAPI(t *testing.T, dir string) *apidiff.Module {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, "./...")
	require.NoError(t, err)
	api := &apidiff.Module{Path: Module}
	for _, pkg := range loaded {
		require.Empty(t, pkg.Errors)
		if pkg.Name != "main" && !strings.Contains(pkg.PkgPath, "/internal/") {
			api.Packages = append(api.Packages, pkg.Types)
		}
	}
	require.NotEmpty(t, api.Packages)
	return api
}

// breakingChanges lists the changes that stop some importer from compiling.
func breakingChanges(before, after *apidiff.Module) (found []string) {
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible {
			found = append(found, change.Message)
		}
	}
	// apidiff allows a new field anywhere, but an unkeyed literal must list every field.
	now := unkeyedLiterals(after)
	for name, fields := range unkeyedLiterals(before) {
		if !slices.Equal(fields, now[name]) {
			found = append(found, name+": unkeyed literals no longer compile")
		}
	}
	return found
}

// unkeyedLiterals returns the field names of each struct that has only exported fields.
func unkeyedLiterals(api *apidiff.Module) map[string][]string {
	literals := map[string][]string{}
	for _, pkg := range api.Packages {
		for _, name := range pkg.Scope().Names() {
			object, isType := pkg.Scope().Lookup(name).(*types.TypeName)
			if !isType || !object.Exported() {
				continue
			}
			if s, ok := object.Type().Underlying().(*types.Struct); ok {
				var names []string
				for field := range s.Fields() {
					names = append(names, field.Name())
					ok = ok && field.Exported()
				}
				if ok {
					literals[pkg.Name()+"."+name] = names
				}
			}
		}
	}
	return literals
}

func TestTheReleasedAPIIsKept(t *testing.T) {
	if testing.Short() {
		t.Skip("does not depend on the server")
	}
	for name, c := range map[string]struct{ commit, module string }{
		"first": {First, "."}, "second": {Second, "."}, "second goredis": {Second, "goredis"},
		"latest": {Latest, "."}, "latest goredis": {Latest, "goredis"},
	} {
		t.Run(name, func(t *testing.T) {
			released, current := sources(t, c.commit)
			before := publicAPI(t, filepath.Join(released, c.module))
			after := publicAPI(t, filepath.Join(current, c.module))
			assert.Empty(t, breakingChanges(before, after))
		})
	}
}

func TestBreakingChangesAreFound(t *testing.T) {
	if testing.Short() {
		t.Skip("does not depend on the server")
	}
	module := func(source string) *apidiff.Module {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module "+Module), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "p.go"), []byte("package p;"+source), 0o600))
		return publicAPI(t, dir)
	}
	before := module(`func Gone() {}; func Changed(int) {}; type Pool interface{ Get() }
		type Open struct{ A int }; type Opaque struct{ A, b int }`)
	after := module(`func Added() {}; func Changed(int64) {}; type Pool interface{ Get(); Put() }
		type Open struct{ A, B int }; type Opaque struct{ A, b, C int }`)

	assert.ElementsMatch(t, []string{
		"Gone: removed", "Changed: changed from func(int) to func(int64)", "Pool.Put: added",
		"p.Open: unkeyed literals no longer compile",
	}, breakingChanges(before, after))
}
