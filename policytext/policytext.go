// Package policytext reads a [limiter.Policy] from text, such as
// "10/day in Asia/Shanghai and 1/minute".
//
// A rule is one of these:
//
//	3/minute, 3 per minute, 100/15m, 5/30 seconds  [limiter.Window]
//	10/day in Asia/Shanghai                        [limiter.Daily]
//	1000/month in UTC, 1000/month in UTC+8         [limiter.Monthly]
//	5/hour sliding, 10/day sliding                 [limiter.Sliding]
//	100/second burst 200                           [limiter.Bucket]
//	cooldown 1m                                    [limiter.Cooldown]
//	concurrent 5 lease 30s                         [limiter.Concurrent]
//	backoff 30s 1m 5m forget 1h                    [limiter.Backoff]
//	blocklist                                      [limiter.Blocklist]
//	unlimited                                      [limiter.Unlimited]
//
// It may end with "as NAME" for [limiter.Limit.Named], "shadow" for
// [limiter.Limit.Shadow], or both. Rules are joined by "and", a comma, a
// semicolon or a new line, and empty rules are skipped. A "#" starts a comment,
// to the end of the line. Letter case and extra spaces do not matter, except in
// zones, names and the unit "m".
//
// The units are ms, s, sec, m, min, h, hr, d and the full words, and any Go
// duration works. "10/day" is an error, because it could mean a calendar day
// ("10/day in UTC") or 24 hours from the first call ("10/24h"). So is "10/M",
// which could mean a minute or a month.
//
// A host with no zone files needs the import of time/tzdata.
package policytext

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/typed"
)

const maxText = 4096

// Parse reads a policy of up to 4,096 bytes. [limiter.New] accepts every policy
// that it returns. An error quotes the rule at fault.
func Parse(text string) (limiter.Policy, error) {
	if len(text) > maxText {
		return nil, fmt.Errorf("policytext: the text must have at most %d bytes, not %d", maxText, len(text))
	}
	var policy limiter.Policy
	for _, rule := range splitRules(text) {
		limit, err := parseRule(rule)
		if err == nil {
			policy = append(policy, limit)
			err = validate(policy)
		}
		if err != nil {
			return nil, fmt.Errorf("policytext: %q: %w", rule, err)
		}
	}
	if len(policy) == 0 {
		return nil, errors.New(`policytext: the policy is empty; for no limit, write "unlimited"`)
	}
	return policy, nil
}

// validate asks New, which does no I/O, so that bounds and conflicts between
// rules are defined in one place.
func validate(policy limiter.Policy) error {
	_, err := limiter.New(new(redis.Pool), "policytext", policy)
	return err
}

// A comment ends at any of Unicode's line breaks, so that it cannot hide the next rule.
var comment = regexp.MustCompile(`#[^\n\v\f\r\x{85}\x{2028}\x{2029}]*`)

func unquote(text string) string { return typed.Unquote(strings.TrimSpace(text)) }

// splitRules returns the rules that are not empty, with one space between words.
func splitRules(text string) []string {
	text = unquote(strings.Map(plainRune, text))
	text = unquote(comment.ReplaceAllString(text, "")) // a comment may also follow the quotes
	var rules []string
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",;\r\n", r) }) {
		var rule []string
		for _, word := range append(strings.Fields(line), "and") {
			if !strings.EqualFold(word, "and") {
				rule = append(rule, word)
			} else if len(rule) > 0 {
				rules, rule = append(rules, strings.Join(rule, " ")), nil
			}
		}
	}
	return rules
}

// plainRune drops invisible marks, such as a byte order mark, and turns the
// full-width characters of Chinese and Japanese keyboards into ASCII.
func plainRune(r rune) rune {
	switch {
	case unicode.Is(unicode.Cf, r):
		return -1
	case '！' <= r && r <= '～':
		return r - '！' + '!'
	}
	return r
}

// A Policy is a [limiter.Policy] that remembers its text. Use it with
// [flag.TextVar], or as a field that is read from JSON, YAML or an environment
// variable, and pass its Policy field to [limiter.New].
//
// A setting that is absent leaves the zero Policy, which New rejects.
// But [limiter.NewCodes] takes a nil policy for its default, so check for nil first.
type Policy struct {
	limiter.Policy
	text   string
	parsed limiter.Policy // what text means, to notice a later change to the field
}

// MarshalText returns the text that p was read from, or no text for the zero
// Policy. Rules that were set or changed in code have no text, and are an error.
func (p Policy) MarshalText() ([]byte, error) {
	if !reflect.DeepEqual(p.Policy, p.parsed) {
		return nil, errors.New("policytext: the rules were not read from text")
	}
	return []byte(p.text), nil
}

// UnmarshalText replaces p with the result of [Parse]. With an error, p is unchanged.
func (p *Policy) UnmarshalText(text []byte) error {
	policy, err := Parse(string(text))
	if err == nil {
		*p = Policy{Policy: policy, text: string(text), parsed: slices.Clone(policy)}
	}
	return err
}
