package main

import (
	"errors"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/language/display"

	"github.com/limiter/limiter/phone"
)

// explainNumber says why a typed number gave err. It is read as in the home country
// if it has no country code.
func explainNumber(typed, home string, err error) string {
	if errors.Is(err, phone.ErrCountry) {
		number, _ := phone.Normalize(typed, home) // with no list of countries, it passes
		if country := phone.Country(number); country != "" {
			return "The number's country, " + countryName(country) + ", is not accepted."
		}
	}
	problem := sentence(strings.TrimPrefix(err.Error(), "phone: "))
	// If the error is another with no home country, that country is part of the cause.
	_, withNoHome := phone.Normalize(typed, "")
	if errors.Is(withNoHome, phone.ErrFormat) && withNoHome.Error() != err.Error() {
		return "This was read as a number in " + countryName(home) + ". " + problem
	}
	return problem
}

// countryName returns the English name of a country, or else its code.
func countryName(code string) string {
	region, err := language.ParseRegion(code)
	if name := display.English.Regions().Name(region); err == nil && name != "" {
		return name
	}
	return code
}

// sentence gives an error's text a capital letter and a full stop.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }
