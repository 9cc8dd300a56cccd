package policytext

import (
	"math/big"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
}

// isMonth reports whether span is one month, which has no fixed length.
func isMonth(span string) bool {
	span = strings.TrimPrefix(span, "1")
	return span == "month" || span == "months"
}

var (
	bareNumber = regexp.MustCompile(`^[\d.]+$`)
	capitalM   = regexp.MustCompile(`^[\d.]*M$`)                // a month in some tools, and a minute in others
	firstTerm  = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(\pL+)`) // the "1h" of "1h30m"
)

// span takes a length of time, and returns it as one word in lower case:
// "minute", "15m", or "30seconds" for "30 seconds".
func (p *parser) span(want string) string {
	word := p.next(want)
	following := strings.ToLower(p.peek())
	unitFollows := units[following] != 0 || following == "month" || following == "months"
	if bareNumber.MatchString(word) && unitFollows {
		word += p.next(want)
	}
	if capitalM.MatchString(word) {
		p.fail(`%q is ambiguous: write "minute" or "month", as in "20/minute", "cooldown 5 minutes" or "1000/month in UTC"`, word)
	}
	return strings.ToLower(word)
}

func (p *parser) duration() time.Duration { return p.length(p.span(`a duration, such as "30s"`)) }

// length converts a word from span. A unit alone is one of that unit.
func (p *parser) length(span string) time.Duration {
	if unit, ok := units[span]; ok || span == "0" {
		return unit
	}
	// A float64 would be off by nanoseconds, which a Limit rounds up to a millisecond.
	total := new(big.Rat)
	for rest := span; rest != ""; {
		term := firstTerm.FindStringSubmatch(rest)
		if term == nil || units[term[2]] == 0 {
			p.fail(`%q is not a duration: write a positive number and one of the units ms, s, m, h and d, as in "90s" or "7d"`, span)
			return 0
		}
		count, _ := new(big.Rat).SetString(term[1])
		total.Add(total, count.Mul(count, big.NewRat(int64(units[term[2]]), 1)))
		rest = rest[len(term[0]):]
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		p.fail(`%q is more than 400 days; write a shorter one, such as "30d"`, span)
	}
	return time.Duration(nanoseconds.Int64())
}
