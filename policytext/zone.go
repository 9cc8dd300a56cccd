package policytext

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const longestOffset = 14 * time.Hour

// An offset is the "+8" or "-05:30" of a fixed zone. Pasted text may have a true minus sign or a dash.
var (
	offsetStart = regexp.MustCompile(`(?i)^(UTC|GMT)?[-+−–]`)
	wholeOffset = regexp.MustCompile(offsetStart.String() + `(\d\d?)(?::?([0-5]\d))?$`)
)

func (p *parser) zone() *time.Location {
	name := p.next(`a time zone, as in "10/day in UTC" or "10/day in Asia/Shanghai"`)
	isUTC := strings.EqualFold(name, "UTC") || strings.EqualFold(name, "GMT")
	if isUTC && offsetStart.MatchString(p.peek()) { // "UTC +8"
		name += p.next("an offset")
	}
	if offsetStart.MatchString(name) {
		return p.fixedZone(name)
	}
	zone, err := time.LoadLocation(name)
	switch {
	case strings.EqualFold(name, "Local") || name == "localtime":
		p.fail(`%q can differ between hosts; name the zone, such as "UTC" or "Asia/Shanghai"`, name)
	case err != nil:
		p.fail(`unknown time zone %q; use an IANA name with its letter case, such as "UTC" or "Asia/Shanghai", or an offset such as "UTC+8" `+
			"(a host with no zone files needs time/tzdata)", name)
	}
	return zone
}

// fixedZone reads a zone such as "UTC+8". All the spellings of an offset get one name, so they are one zone.
func (p *parser) fixedZone(text string) *time.Location {
	parts := wholeOffset.FindStringSubmatch(text)
	if parts == nil {
		p.fail(`%q is not an offset; write hours, or hours and minutes, as in "UTC+8" or "UTC-05:30"`, text)
		return nil
	}
	hours, _ := strconv.Atoi(parts[2]) // the pattern takes only digits
	minutes, _ := strconv.Atoi(cmp.Or(parts[3], "0"))
	offset := time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	switch {
	case offset > longestOffset:
		p.fail(`%q is more than 14 hours from UTC; write an offset such as "UTC+8"`, text)
		return nil
	case offset == 0:
		return time.UTC
	case strings.Contains(text, "+"):
		return time.FixedZone(fmt.Sprintf("UTC+%02d:%02d", hours, minutes), int(offset.Seconds()))
	default:
		return time.FixedZone(fmt.Sprintf("UTC-%02d:%02d", hours, minutes), -int(offset.Seconds()))
	}
}
