package redisstore

import (
	"crypto/sha1"
	"embed"
	"fmt"
	"regexp"
	"strings"
)

//go:embed *.lua
var files embed.FS

var (
	source = withConstants(assemble("batch"))
	hash   = fmt.Sprintf("%x", sha1.Sum([]byte(source)))
)

var (
	includeLine = regexp.MustCompile(`(?m)^include '(\w+)'$`)
	// Redis needs no comment and no indentation. No string in the Lua has two dashes.
	unneeded = regexp.MustCompile(`(?m)^ *--.*\n| *--.*|^ +`)
)

// assemble returns a Lua file with each line "include 'name'" replaced by that
// file, in a block of its own. A block that is not reached costs Redis nothing.
func assemble(name string) string {
	text, _ := files.ReadFile(name + ".lua") // embedded, so every test would show a wrong name
	code := unneeded.ReplaceAllString(strings.ReplaceAll(string(text), "\r", ""), "")
	return includeLine.ReplaceAllStringFunc(code, func(line string) string {
		return "do\n" + assemble(includeLine.FindStringSubmatch(line)[1]) + "end"
	})
}
