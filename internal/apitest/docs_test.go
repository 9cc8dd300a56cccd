package apitest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
)

// root is the top directory of the module.
const root = "../.."

func readAll(t *testing.T, patterns ...string) map[string]string {
	texts := map[string]string{}
	for _, pattern := range patterns {
		names, _ := filepath.Glob(filepath.Join(root, pattern))
		require.NotEmpty(t, names, pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

// Each block of Go in the manual is a quotation from an example that "go test ./..." compiles.
func TestTheManualsCodeIsCompiled(t *testing.T) {
	comment := regexp.MustCompile(`(?m)(^|\s)//.*`)
	bare := func(code string) string { return strings.Join(strings.Fields(comment.ReplaceAllString(code, "")), " ") }
	var compiled string
	for _, source := range readAll(t, "example*_test.go", "*/example*_test.go", "examples/*/*.go") {
		compiled += bare(source)
	}
	blocks := 0
	for name, page := range readAll(t, "README*.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(page, -1) {
			assert.True(t, strings.Contains(compiled, bare(block[1])), "%s has code that no example has:\n%s", name, block[1])
			blocks++
		}
	}
	assert.Positive(t, blocks)
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, links := readAll(t, "README*.md", "CHANGELOG.md", "docs/*.md"), 0
	for name, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, name)
			if anchor := link[2]; anchor != "" {
				assert.Contains(t, anchorsOf(pages[target]), anchor, name)
			}
			links++
		}
	}
	assert.Positive(t, links)
}

// anchorsOf returns the anchors that GitHub gives the headings of a page.
func anchorsOf(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestTheManualIsShort(t *testing.T) {
	words := 0
	for _, page := range readAll(t, "README.md", "docs/*.md") {
		words += len(strings.Fields(page))
	}
	assert.Less(t, words, 22_500)
}

func TestTheFirstPagesNeedNoAdvancedWords(t *testing.T) {
	for name, page := range readAll(t, "README.md", "docs/limits.md", "docs/codes.md") {
		assert.Empty(t, regexp.MustCompile(`(?i)settl|slot|shard|allotment`).FindAllString(page, -1), name)
	}
}

func TestTheCommandsForOtherLanguagesShareTheCounters(t *testing.T) {
	manual := readAll(t, "docs/operations.md")[filepath.Join(root, "docs/operations.md")]
	commands := regexp.MustCompile("`((?:EXISTS|SET|INCRBY|GET) rl:.*?)`").FindAllStringSubmatch(manual, -1)
	require.Len(t, commands, 6)
	const number = "+8613512345678"
	policy := Policy{Daily(10, time.FixedZone("Shanghai", 8*60*60)), Cooldown(minute), Blocklist()}

	server, err := embedded.StartAt(noon)
	require.NoError(t, err)
	defer server.Close()
	for _, command := range commands {
		words := strings.Fields(command[1])
		do(t, server.Pool(), words[0], redis.Args{}.AddFlat(words[1:])...)
	}
	sms := build(t, server.Pool(), "sms", policy)
	usage, err := sms.Usage(ctx, number)
	require.NoError(t, err)
	var states []string
	for _, u := range usage {
		states = append(states, fmt.Sprint(u.Rule, " ", u.Used, " ", u.ResetAfter))
	}
	assert.Equal(t, []string{"daily 1 4h0m0s", "cooldown 1 1m0s", "blocked 1 1h0m0s"}, states)
}
