package apitest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/limiter/limiter"

func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"-C", root, "list"}, args...)...).Output()
	require.NoError(t, err)
	return strings.Fields(string(out))
}

func TestTheRootLinksOnlyRedigo(t *testing.T) {
	linked := goList(t, "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".")
	outside := slices.DeleteFunc(linked, func(path string) bool { return strings.HasPrefix(path, module+"/internal/") })
	assert.ElementsMatch(t, []string{"github.com/gomodule/redigo/redis", module}, outside)
}

func TestExamplesImportOnlyPublicPackages(t *testing.T) {
	imports := goList(t, "-f", `{{join .Imports " "}} {{join .TestImports " "}}`, "./examples/...")
	require.Contains(t, imports, module)
	for _, path := range imports {
		assert.NotContains(t, path, "/internal/")
	}
}
