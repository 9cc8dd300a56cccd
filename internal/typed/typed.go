// Package typed reads text as people type and paste it.
package typed

import "unicode"

// Digit returns the ASCII form of a decimal digit of any script.
func Digit(r rune) (byte, bool) {
	if !unicode.IsDigit(r) {
		return 0, false
	}
	// Unicode keeps each set of digits together, from zero to nine, and some
	// sets follow each other directly.
	zero := r
	for unicode.IsDigit(zero - 1) {
		zero--
	}
	return '0' + byte((r-zero)%10), true
}

// Filler reports whether r only separates digits: white space, a hyphen or dash,
// or an invisible mark.
func Filler(r rune) bool {
	if r == 'ー' || r == 'ｰ' { // what Japanese keyboards give for the hyphen key
		return true
	}
	return blank(r) || unicode.Is(unicode.Dash, r)
}

// blank reports whether r is white space or an invisible mark.
func blank(r rune) bool {
	return unicode.In(r, unicode.White_Space, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Unquote removes quotes around the whole text. Docker's --env-file and
// Windows's set leave them in a variable's value.
func Unquote(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return text[1:last]
	}
	return text
}
