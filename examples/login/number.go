package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/nyaruka/phonenumbers/v2"
	"golang.org/x/text/language"
	"golang.org/x/text/language/display"

	"github.com/limiter/limiter/phone"
)

// explainNumber says why a typed number gave err. With no country code, it was read as in the first of the countries.
func explainNumber(typed string, countries []string, err error) string {
	home := countries[0]
	if errors.Is(err, phone.ErrCountry) {
		number, _ := phone.Normalize(typed, home) // with no list of countries, it passes
		if country := phone.Country(number); country != "" {
			return "The number's country, " + countryName(country) + ", is not accepted."
		}
	}
	// If the error is another with no home country, that country is part of the cause.
	_, withNoHome := phone.Normalize(typed, "")
	if !errors.Is(withNoHome, phone.ErrFormat) || withNoHome.Error() == err.Error() {
		return sentence(err)
	}
	_, atHome := phone.Normalize(typed, home, home) // this error has no hint about other countries
	problem := "This was read as a number in " + countryName(home) + ". " + sentence(cmp.Or(atHome, err))
	if len(countries) == 1 {
		return problem
	}
	return "Outside " + countryName(home) + ", begin with + and the country code. " + problem
}

// readable returns an E.164 number in groups and with its country, so that the person can see how it was read.
func readable(number string) string {
	parsed, err := phonenumbers.Parse(number, "")
	if err != nil {
		return number
	}
	return phonenumbers.Format(parsed, phonenumbers.INTERNATIONAL) + " (" + countryName(phone.Country(number)) + ")"
}

// countryName returns the English name of a country, or else its code.
func countryName(code string) string {
	region, err := language.ParseRegion(code)
	if name := display.English.Regions().Name(region); err == nil && name != "" {
		return name
	}
	return code
}

// sentence gives the text of an error of package phone a capital letter and a full stop.
func sentence(err error) string {
	text := strings.TrimPrefix(err.Error(), "phone: ")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
