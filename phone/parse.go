package phone

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/nyaruka/phonenumbers/v2"
)

// mostDigits is ample for a number with every prefix that may be dialled before it. The parser is slow on more.
const mostDigits = 40

// fromE164 reads text in E.164 form, and returns nil for any other. It is much faster than the parser.
func fromE164(text string) *phonenumbers.PhoneNumber {
	if !isE164(text) {
		return nil
	}
	// Calling codes have one to three digits, and none is the start of another.
	for end := len("+1"); end <= len("+123"); end++ {
		if code, _ := strconv.Atoi(text[1:end]); phonenumbers.GetSupportedCallingCodes()[code] {
			return newNumber(int32(code), text[end:])
		}
	}
	return nil
}

func newNumber(callingCode int32, national string) *phonenumbers.PhoneNumber {
	value, _ := strconv.ParseUint(national, 10, 64)
	zeros := int32(len(national) - len(strings.TrimLeft(national, "0")))
	hasZeros := zeros > 0
	return &phonenumbers.PhoneNumber{CountryCode: &callingCode, NationalNumber: &value, ItalianLeadingZero: &hasZeros, NumberOfLeadingZeros: &zeros}
}

// parse reads digits and plus signs as they would be dialled in region. Only if
// that gives no mobile does it try what else the writer may have meant, so a
// second reading never replaces a good first one. The number need not be valid.
func parse(digits, region string) (*phonenumbers.PhoneNumber, error) {
	if digits == "" {
		return nil, errEmpty
	}
	if len(digits) > mostDigits {
		return nil, errLong
	}
	if plus := strings.LastIndexByte(digits, '+'); plus > 0 {
		return parseRepeatedPlus(digits[:plus], digits[plus:], region)
	}
	number, international, err := dial(digits, region)
	if isMobile(number) {
		return number, nil
	}
	// Most countries dial 00 for +, and people write it everywhere. The region's
	// own prefix wins: in Korea, 001 65… is Singapore and never +1 65….
	if rest, zeros := cutDoubleZeros(digits); zeros && !international && !phonenumbers.IsValidNumber(number) {
		return parse("+"+rest, "")
	}
	if number != nil {
		if other := withoutPrefix(number, digits); isMobile(other) {
			return other, nil
		}
	}
	return number, err
}

// cutDoubleZeros removes a plus, and each 00 that follows. It reports whether there was any 00.
func cutDoubleZeros(digits string) (rest string, found bool) {
	rest = strings.TrimPrefix(digits, "+")
	for strings.HasPrefix(rest, "00") {
		rest, found = rest[2:], true
	}
	return rest, found
}

// dial calls the parser, and also reports whether the digits begin with the
// region's international prefix.
func dial(digits, region string) (number *phonenumbers.PhoneNumber, international bool, err error) {
	number = new(phonenumbers.PhoneNumber)
	err = phonenumbers.ParseAndKeepRawInputToNumber(digits, region, number)
	international = number.GetCountryCodeSource() == phonenumbers.PhoneNumber_FROM_NUMBER_WITH_IDD
	switch {
	case errors.Is(err, phonenumbers.ErrInvalidCountryCode):
		return nil, international, errCountryCode
	case errors.Is(err, phonenumbers.ErrNumTooLong):
		return nil, international, errLong
	case err != nil:
		return nil, international, errShort
	}
	return number, international, nil
}

// parseRepeatedPlus reads "+86 +86 135…", which comes from pasting a whole
// number into a field that already holds the country code.
func parseRepeatedPlus(before, digits, region string) (*phonenumbers.PhoneNumber, error) {
	number, err := parse(digits, region)
	repeatsCode := number != nil && before == "+"+callingCode(number)
	if before == "+" || repeatsCode {
		return number, err
	}
	return nil, errCharacter
}

// mexicanPrefix matches what Mexico dialled before a number until 2019.
var mexicanPrefix = regexp.MustCompile(`^(?:04[45]|0?1)(\d{10})$`)

// withoutPrefix returns the number again, without a prefix that the parser took
// for part of the national number. It returns nil if there is no such prefix.
func withoutPrefix(number *phonenumbers.PhoneNumber, digits string) *phonenumbers.PhoneNumber {
	code, national := callingCode(number), phonenumbers.GetNationalSignificantNumber(number)
	var meant string
	switch old := mexicanPrefix.FindStringSubmatch(national); {
	case code == "52" && old != nil:
		meant = code + old[1]
	case strings.HasPrefix(digits, code):
		// The + is missing. In Germany, 49 170… is also the start of a landline.
		meant = digits
	case len(code) > 1 && strings.HasPrefix(digits, "+"+code) && !phonenumbers.IsValidNumber(number):
		// The country code may be repeated: +86 86 135…. With +1 or +7, that cannot
		// be told from one digit too many.
		meant = strings.TrimPrefix(digits[len("+"+code):], "00")
	}
	if !strings.HasPrefix(meant, code) {
		return nil
	}
	other, _, _ := dial("+"+meant, "")
	return other
}

// mobile returns the mobile number that digits spell in region, or nil.
func mobile(digits, region string) *phonenumbers.PhoneNumber {
	if number, _ := parse(digits, region); isMobile(number) {
		return number
	}
	return nil
}

// isMobile is false for nil.
func isMobile(number *phonenumbers.PhoneNumber) bool {
	kind := phonenumbers.GetNumberType(number)
	return kind == phonenumbers.MOBILE || kind == phonenumbers.FIXED_LINE_OR_MOBILE
}

func callingCode(number *phonenumbers.PhoneNumber) string {
	return strconv.Itoa(int(number.GetCountryCode()))
}
