package policytext

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A parser reads the words of one rule. It keeps the first error, and has no
// more words after that.
type parser struct {
	words []string
	err   error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.words, p.err = nil, fmt.Errorf(format, args...)
	}
}

func (p *parser) more() bool { return len(p.words) > 0 }

func (p *parser) peek() string {
	if !p.more() {
		return ""
	}
	return p.words[0]
}

func (p *parser) atNumber() bool { return strings.IndexAny(p.peek(), "0123456789.+-") == 0 }

// next takes a word. If there is none, the error says what was wanted.
func (p *parser) next(want string) string {
	if !p.more() {
		p.fail("expected %s", want)
		return ""
	}
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

// accept takes the next word if it is the keyword.
func (p *parser) accept(keyword string) bool {
	found := strings.EqualFold(p.peek(), keyword)
	if found {
		p.words = p.words[1:]
	}
	return found
}

func (p *parser) expect(keyword, example string) {
	if !p.accept(keyword) {
		p.fail("expected %q, as in %q", keyword, example)
	}
}

// amount takes a whole number, which may have underscores as in Go. The example is a whole rule with such a number.
func (p *parser) amount(example string) int {
	word := p.next(fmt.Sprintf("a number, as in %q", example))
	n, err := strconv.Atoi(strings.ReplaceAll(word, "_", ""))
	switch {
	case errors.Is(err, strconv.ErrRange):
		p.fail("%s is out of range; write a smaller number, as in %q", word, example)
	case err != nil:
		p.fail("%q is not a whole number; write the rule as in %q", word, example)
	}
	return n
}
