// Package phone turns every ordinary spelling of a mobile number into one E.164
// string, so that a second spelling gets no second quota.
//
// It uses github.com/nyaruka/phonenumbers/v2, which adds about 6 MB to a
// binary. Numbering plans change: keep that module up to date.
package phone

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nyaruka/phonenumbers/v2"
)

// Normalize returns a mobile number in E.164 form, such as "+8613512345678".
//
// The digits may be of any script, among white space, hyphens, dots, slashes,
// brackets and invisible marks, in 256 bytes and 40 digits at most. What links and
// spreadsheets add is removed: "tel:", quotes, a final ".0", and a repeated country code.
//
// A number with no country code is read as if dialled in region, a two-letter
// code such as "CN". With an empty region, a number must begin with "+" or
// "00". The region's own international prefix is tried first: in "KR", "001 65…" is
// in Singapore. If only lists any countries, the number must belong to one of them.
// Territories are listed separately: "US" does not include Puerto Rico ("PR"),
// and "GB" does not include Jersey ("JE").
//
// An error about the number names the cause, does not quote the number, and
// matches exactly one of [ErrFormat], [ErrLength], [ErrNotMobile] and
// [ErrCountry]. An error about region or only matches none. Where a numbering
// plan does not tell mobiles from landlines, as in the US and Canada, both pass.
func Normalize(raw, region string, only ...string) (string, error) {
	normalize, err := NewNormalizer(region, only...)
	if err != nil {
		return "", err
	}
	return normalize(raw)
}

// NewNormalizer returns [Normalize] as a function for limiter.WithNormalizer,
// or an error if region or an entry of only is not a country's code. Letter case
// and surrounding spaces do not matter. An empty entry in only is an error.
func NewNormalizer(region string, only ...string) (func(string) (string, error), error) {
	var n normalizer
	var err error
	if strings.TrimSpace(region) != "" {
		if n.region, err = regionCode(region); err != nil {
			return nil, fmt.Errorf("phone: the region is unknown: %w", err)
		}
	}
	n.only = make([]string, len(only))
	for i, country := range only {
		if n.only[i], err = regionCode(country); err != nil {
			return nil, fmt.Errorf("phone: an accepted country is unknown: entry %d of only: %w", i+1, err)
		}
	}
	return n.normalize, nil
}

// Normalizer is [NewNormalizer] for regions that are known to be right. With a
// bad one, the function returns that error for every number.
func Normalizer(region string, only ...string) func(string) (string, error) {
	normalize, err := NewNormalizer(region, only...)
	if err != nil {
		return func(string) (string, error) { return "", err }
	}
	return normalize
}

// isE164 reports whether text is a plus and 7 to 15 ASCII digits, of which the first is not 0.
func isE164(text string) bool {
	digits, hasPlus := strings.CutPrefix(text, "+")
	hasLength := 7 <= len(digits) && len(digits) <= 15
	return hasPlus && hasLength && digits[0] != '0' && strings.Trim(digits, "0123456789") == ""
}

// Country returns the two-letter code of an E.164 number's country, such as
// "CN". Where regions share a range, as Finland and Åland do, it returns the
// main one. It returns "" if the country is unknown, and for a satellite number.
func Country(e164 string) string {
	if number := fromE164(e164); number != nil {
		return countryOf(number)
	}
	return ""
}

// Range returns an E.164 number without its last four digits. SMS pumping buys
// numbers in such ranges, so it is a useful subject for a limit. It returns ""
// for text that is not in E.164 form.
func Range(e164 string) string {
	if !isE164(e164) {
		return ""
	}
	return e164[:len(e164)-4]
}

// A normalizer holds region codes that regionCode has checked.
type normalizer struct {
	region string
	only   []string
}

func (n normalizer) normalize(raw string) (string, error) {
	text, err := clean(raw)
	if err != nil {
		return "", err
	}
	digits, err := n.dropDecimals(text)
	if err != nil {
		return "", err
	}
	number, err := n.readMobile(digits)
	if err != nil {
		return "", err
	}
	if !n.accepts(number) {
		return "", countryError(number)
	}
	return phonenumbers.Format(number, phonenumbers.E164), nil
}

// readMobile returns the mobile number that digits spell, or says why they spell none.
func (n normalizer) readMobile(digits string) (*phonenumbers.PhoneNumber, error) {
	if number := fromE164(digits); isMobile(number) {
		return number, nil
	}
	number, err := parse(digits, n.region)
	if !isMobile(number) {
		return nil, n.diagnose(digits, number, err)
	}
	return number, nil
}

// accepts reports whether only allows the number. A range can be valid in
// several regions, so it is not enough to compare the number's country.
func (n normalizer) accepts(number *phonenumbers.PhoneNumber) bool {
	return len(n.only) == 0 || slices.ContainsFunc(n.only, func(country string) bool {
		return phonenumbers.IsValidNumberForRegion(number, country)
	})
}

func countryOf(number *phonenumbers.PhoneNumber) string {
	country := phonenumbers.GetRegionCodeForNumber(number)
	if country == phonenumbers.REGION_CODE_FOR_NON_GEO_ENTITY {
		return ""
	}
	return country
}

// isoCodes corrects the abbreviations that are often mistaken for ISO 3166 codes.
var isoCodes = map[string]string{"UK": "GB", "EL": "GR"}

// longestQuoted is the most bytes of a wrong region that an error quotes.
const longestQuoted = 40

func regionCode(text string) (string, error) {
	text = strings.TrimSpace(text)
	if len(text) > longestQuoted {
		return "", fmt.Errorf(`it must be a two-letter code such as "CN", not text of %d bytes`, len(text))
	}
	code := strings.ToUpper(text)
	if phonenumbers.GetCountryCodeForRegion(code) != 0 {
		return code, nil
	}
	if iso, ok := isoCodes[code]; ok {
		return "", fmt.Errorf("use %q, not %q", iso, code)
	}
	name := strconv.Quote(text)
	if strings.ContainsFunc(text, unicode.IsDigit) { // it may be a phone number in the wrong argument
		name = "text with digits"
	}
	return "", fmt.Errorf(`it must be a two-letter code such as "CN", not %s`, name)
}
