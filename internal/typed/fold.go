package typed

import (
	"strings"
	"unicode"
)

// Fold returns the one spelling that stands for all those of a phone number or an e-mail
// address. Any other text only loses the blanks around it. Keys are made from the result,
// so it is part of the storage format.
func Fold(recipient string) string {
	text := strings.TrimFunc(recipient, blank)
	if text == "" {
		return recipient
	}
	if isAddress(text) {
		return lowerASCII(text)
	}
	if number, ok := foldNumber(text); ok {
		return number
	}
	return text
}

// isAddress reports whether there is text on both sides of an @.
func isAddress(text string) bool { return len(text) > 2 && strings.Contains(text[1:len(text)-1], "@") }

// lowerASCII leaves other bytes alone, since mail servers differ on which letters are equal.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] = b - 'A' + 'a'
		}
	}
	return string(lower)
}

const fewestDigits, mostDigits = 7, 15

// foldNumber returns the plus, if there is one, and the digits of a phone number. Dots need
// a plus, or IP addresses would be taken for numbers.
func foldNumber(text string) (number string, ok bool) {
	var plus string
	digits := make([]byte, 0, mostDigits)
	hasDots := false
	for _, r := range text {
		digit, isDigit := Digit(r)
		isFirst := plus == "" && len(digits) == 0
		switch {
		case isDigit:
			digits = append(digits, digit)
		case isFirst && (r == '+' || r == '＋'):
			plus = "+"
		case r == '.' || r == '．':
			hasDots = true
		case !Filler(r) && !unicode.In(r, unicode.Ps, unicode.Pe): // those two are the brackets
			return "", false
		}
	}
	fits := fewestDigits <= len(digits) && len(digits) <= mostDigits
	return plus + string(digits), fits && (plus != "" || !hasDots)
}
