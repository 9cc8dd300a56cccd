package policytext

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/bounds"
)

// rateSlash matches the slash of "3/minute", and not that of a zone.
var rateSlash = regexp.MustCompile(`^([^ /]+) ?/`)

var asShadow = regexp.MustCompile(`(?i)as shadow$`)

// parseRule reads one rule. It leaves the bounds on numbers to the constructors.
func parseRule(rule string) (limiter.Limit, error) {
	p := parser{words: strings.Fields(rateSlash.ReplaceAllString(rule, "$1 per "))}
	limit := p.limit()
	var name string
	var shadow bool
	for p.more() {
		switch {
		case name == "" && p.accept("as"):
			name = p.name()
			limit = limit.Named(name)
		case !shadow && p.accept("shadow"):
			limit, shadow = limit.Shadow(), true
		default:
			p.fail(`unexpected %q; rules are joined by "and", as in "10/hour and 1/minute"`, p.peek())
		}
	}
	if strings.EqualFold(name, "shadow") && !shadow {
		p.fail(`this would be an enforced rule that is named %q; for a dry run, write %q`, name, asShadow.ReplaceAllString(rule, "shadow"))
	}
	return limit, p.err
}

func (p *parser) name() string {
	const example = "10/minute as api"
	name := p.next(fmt.Sprintf("a name, as in %q", example))
	if !bounds.IsName(name) {
		p.fail("a rule's name must be %s, as in %q", bounds.NameSyntax, example)
	}
	return name
}

func (p *parser) limit() limiter.Limit {
	switch {
	case p.accept("cooldown"):
		return limiter.Cooldown(p.duration())
	case p.accept("concurrent"):
		const example = "concurrent 5 lease 30s"
		n := p.amount(example)
		p.expect("lease", example)
		return limiter.Concurrent(n, p.duration())
	case p.accept("backoff"):
		waits := []time.Duration{p.duration()}
		for p.atNumber() {
			waits = append(waits, p.duration())
		}
		p.expect("forget", "backoff 30s 1m 5m forget 1h")
		return limiter.Backoff(p.duration(), waits...)
	case p.accept("blocklist"):
		return limiter.Blocklist()
	case p.accept("unlimited"):
		return limiter.Unlimited()
	case p.atNumber():
		return p.rate()
	}
	p.fail(`a rule begins with a number, as in "3/minute", or with cooldown, concurrent, backoff, blocklist or unlimited`)
	return limiter.Limit{}
}

// rate reads a rule that begins "N per SPAN".
func (p *parser) rate() limiter.Limit {
	n := p.amount("10/minute")
	if !p.more() {
		p.fail(`the number has no span; a comma separates rules, so write "1000/hour", not "1,000/hour"`)
	}
	p.expect("per", "3 per minute")
	span := p.span(`a span, as in "3/minute" or "100/15m"`)
	switch {
	case p.accept("in"):
		return p.calendar(n, span)
	case p.accept("sliding"):
		return limiter.Sliding(n, p.length(span))
	case p.accept("burst"):
		return limiter.Bucket(n, p.length(span), p.amount("100/second burst 200"))
	case units[span] == day:
		p.fail(`a day is ambiguous: write "%d/day in ZONE", such as "in UTC", for a calendar day, `+
			`or "%[1]d/24h" for 24 hours from the first call`, n)
	case isMonth(span):
		p.fail(`a month is ambiguous: write "%d/month in ZONE", such as "in UTC", for a calendar month, `+
			`or "%[1]d/30d" for 30 days from the first call`, n)
	}
	return limiter.Window(n, p.length(span))
}

func (p *parser) calendar(n int, span string) limiter.Limit {
	switch {
	case isMonth(span):
		return limiter.Monthly(n, p.zone())
	case units[strings.TrimPrefix(span, "1")] == day:
		return limiter.Daily(n, p.zone())
	}
	p.fail(`only "day" and "month" take a zone, as in "10/day in UTC"`)
	return limiter.Limit{}
}
