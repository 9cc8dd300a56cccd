// Package phone turns every ordinary spelling of a mobile number into one E.164
// string, so that a second spelling gets no second quota.
//
// It stands on github.com/nyaruka/phonenumbers, which adds about 6 MB to a
// binary. Numbering plans change: keep that module up to date.
package phone

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nyaruka/phonenumbers"

	"github.com/limiter/limiter/internal/typed"
)

const maxBytes = 256

// Normalize returns a mobile number in E.164 form, such as "+8613512345678".
//
// The digits may be of any script, among white space, hyphens, dots, slashes,
// brackets and invisible marks, in 256 bytes at most. A number with no country
// code is read as if dialled in region, a two-letter code such as "CN"; with an
// empty region, a number must begin with "+". If only lists any countries, the
// number must belong to one of them.
//
// Letters, extensions, landlines, and premium, toll-free and internet numbers
// get an error that names the cause and does not quote the number. Where a
// numbering plan does not tell mobiles from landlines, as in the US and Canada,
// both pass.
func Normalize(raw, region string, only ...string) (string, error) {
	number, err := parse(raw, region)
	if err == nil {
		err = checkMobile(number)
	}
	if err == nil {
		err = checkCountry(number, only)
	}
	if err != nil {
		return "", fmt.Errorf("phone: %w", err)
	}
	return phonenumbers.Format(number, phonenumbers.E164), nil
}

// Normalizer returns [Normalize] as a function for limiter.WithNormalizer.
func Normalizer(region string, only ...string) func(string) (string, error) {
	only = slices.Clone(only)
	return func(raw string) (string, error) { return Normalize(raw, region, only...) }
}

var (
	errShort   = errors.New("the number is too short")
	errLong    = errors.New("the number is too long")
	errCountry = errors.New("the country code is missing or unknown")
)

// dialled returns the digits of raw, after its plus sign if it has one. The
// parser would read letters as keypad digits, and stumbles on invisible marks.
func dialled(raw string) (string, error) {
	if len(raw) > maxBytes {
		return "", errLong
	}
	var keys []byte
	for i, r := range raw {
		switch digit, ok := typed.Digit(r); {
		case ok:
			keys = append(keys, digit)
		case (r == '+' || r == '＋') && len(keys) == 0:
			keys = append(keys, '+')
		case typed.Filler(r) || strings.ContainsRune("()[]./（）［］．／", r):
		case len(keys) > 0 && isExtension(raw[i:]):
			return "", errors.New("the number has an extension, which cannot receive messages")
		case unicode.IsLetter(r):
			return "", errors.New("the number has letters in it")
		default:
			return "", errors.New("the number has a character that is not a digit or a separator")
		}
	}
	if len(keys) == 0 {
		return "", errors.New("the number is empty")
	}
	return string(keys), nil
}

// isExtension reports whether rest is a mark such as "ext." and a few digits.
func isExtension(rest string) bool {
	mark := strings.TrimRightFunc(rest, func(r rune) bool { return unicode.IsDigit(r) || typed.Filler(r) })
	marks := []string{"x", "ext", "extension", "#", ",", ";", "转", "分机"}
	return len(rest)-len(mark) <= 6 && slices.Contains(marks, strings.ToLower(strings.Trim(mark, " .:=")))
}

func parse(raw, region string) (*phonenumbers.PhoneNumber, error) {
	if region = strings.ToUpper(region); region != "" && !known(region) {
		return nil, errors.New(`the region is unknown; it must be a two-letter code such as "CN"`)
	}
	keys, err := dialled(raw)
	if err != nil {
		return nil, err
	}
	number, err := phonenumbers.Parse(keys, region)
	switch {
	case errors.Is(err, phonenumbers.ErrInvalidCountryCode):
		return nil, errCountry
	case errors.Is(err, phonenumbers.ErrNumTooLong):
		return nil, errLong
	case err != nil:
		return nil, errShort
	}
	// Mexican mobiles are still often written with the 1 that once followed +52.
	if national := number.GetNationalNumber(); number.GetCountryCode() == 52 && national/1e10 == 1 {
		*number.NationalNumber = national % 1e10
	}
	return number, nil
}

func known(region string) bool { return phonenumbers.GetCountryCodeForRegion(region) != 0 }

var otherTypes = map[phonenumbers.PhoneNumberType]string{
	phonenumbers.FIXED_LINE:      "a landline",
	phonenumbers.TOLL_FREE:       "toll-free",
	phonenumbers.PREMIUM_RATE:    "premium-rate",
	phonenumbers.SHARED_COST:     "a shared-cost service",
	phonenumbers.VOIP:            "an internet phone",
	phonenumbers.PERSONAL_NUMBER: "a forwarding service",
	phonenumbers.PAGER:           "a pager",
	phonenumbers.UAN:             "a company line",
	phonenumbers.VOICEMAIL:       "a voicemail service",
}

func checkMobile(number *phonenumbers.PhoneNumber) error {
	kind := phonenumbers.GetNumberType(number)
	if kind == phonenumbers.MOBILE || kind == phonenumbers.FIXED_LINE_OR_MOBILE {
		return nil
	}
	if name, ok := otherTypes[kind]; ok {
		return fmt.Errorf("the number is %s, not a mobile", name)
	}
	// The parser's own test of length passes any length that a landline has.
	main := phonenumbers.GetRegionCodeForCountryCode(int(number.GetCountryCode()))
	if example := phonenumbers.GetExampleNumberForType(main, phonenumbers.MOBILE); example != nil {
		has, usual := len(phonenumbers.GetNationalSignificantNumber(number)), len(phonenumbers.GetNationalSignificantNumber(example))
		if has < usual {
			return fmt.Errorf("%w to be a valid mobile", errShort)
		}
		if has > usual {
			return fmt.Errorf("%w to be a valid mobile", errLong)
		}
	}
	return errors.New("the number is not valid: no mobile begins with those digits")
}

func checkCountry(number *phonenumbers.PhoneNumber, only []string) error {
	country, accepted := phonenumbers.GetRegionCodeForNumber(number), len(only) == 0
	for _, listed := range only {
		if listed = strings.ToUpper(listed); !known(listed) {
			return errors.New(`an accepted country is unknown; each must be a two-letter code such as "CN"`)
		}
		accepted = accepted || listed == country
	}
	if !accepted {
		return fmt.Errorf("the number's country, %s, is not accepted", country)
	}
	return nil
}
