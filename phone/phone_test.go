package phone_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nyaruka/phonenumbers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/phone"
)

var spellings = []string{
	"13512345678", "+86 135-1234-5678", "008613512345678", "１３５１２３４５６７８", "8613512345678", "013512345678",
	"（＋８６）１３５　１２３４　５６７８", "(+86) 135.1234.5678", "\u202a+86 135\u00a01234\u20115678\u202c", "١٣٥١٢٣٤٥٦٧٨", " 135 1234 5678\r\n",
	"+86 (0)135 1234 5678", "+0086 135 1234 5678",
}

var rejected = map[string]string{
	"":                       "empty",
	"+":                      "too short",
	"1351234567":             "too short",
	"135123456789":           "too long",
	strings.Repeat("1", 300): "too long",
	"135a12345678":           "letters",
	"135x12345678":           "letters",
	"1351234567O":            "letters",
	"13512345678x1":          "extension",
	"13512345678 ext. 12":    "extension",
	"13512345678#1":          "extension",
	"135+12345678":           "not a digit",
	"13512345678\xff":        "not a digit",
	"4008123123":             "not a mobile",
	"010 6552 9988":          "landline",
	"+44 909 879 0000":       "premium",
	"+1 800 234 5678":        "toll-free",
	"+999 135 1234 5678":     "country code",
	"+44 7400 123456":        "country, GB,",
	"+1 876 210 1234":        "country, JM,",
	"12012345678":            "not valid",
}

func TestEverySpellingIsOneNumber(t *testing.T) {
	for _, raw := range spellings {
		got, err := phone.Normalizer("cn", "cn")(raw)
		assert.NoError(t, err, "%q", raw)
		assert.Equal(t, "+8613512345678", got, "%q", raw)
	}
}

func TestErrorsNameTheCauseAndNotTheNumber(t *testing.T) {
	for raw, cause := range rejected {
		got, err := phone.Normalize(raw, "CN", "CN", "US")
		assert.Empty(t, got)
		if assert.ErrorContains(t, err, cause, "%q", raw) {
			assert.NotRegexp(t, `\d`, err.Error())
		}
	}
}

func TestRegions(t *testing.T) {
	_, err := phone.Normalize("13512345678", "")
	assert.ErrorContains(t, err, "country code")
	_, err = phone.Normalize("+8613512345678", "China")
	assert.ErrorContains(t, err, "region is unknown")
	_, err = phone.Normalize("+8613512345678", "", "CN", "UK")
	assert.ErrorContains(t, err, "accepted country is unknown")
}

func TestEveryCountrysMobileInEveryFormat(t *testing.T) {
	for region := range phonenumbers.GetSupportedRegions() {
		number := phonenumbers.GetExampleNumberForType(region, phonenumbers.MOBILE)
		if number == nil || region == "AR" { // phonenumbers garbles Argentina's national format
			continue
		}
		for _, format := range []phonenumbers.PhoneNumberFormat{phonenumbers.NATIONAL, phonenumbers.INTERNATIONAL, phonenumbers.E164} {
			got, err := phone.Normalize(phonenumbers.Format(number, format), region)
			assert.NoError(t, err, region)
			assert.Equal(t, phonenumbers.Format(number, phonenumbers.E164), got, region)
		}
	}
}

func TestCountriesWithAMobilePrefix(t *testing.T) {
	for _, c := range []struct{ raw, region, want string }{
		{"011 15-2345-6789", "AR", "+5491123456789"},
		{"+54 9 11 2345 6789", "", "+5491123456789"},
		{"+52 1 222 123 4567", "", "+522221234567"},
	} {
		got, err := phone.Normalize(c.raw, c.region)
		assert.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func FuzzNormalize(f *testing.F) {
	for _, raw := range spellings {
		f.Add(raw)
	}
	for raw := range rejected {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		number, err := phone.Normalize(raw, "CN")
		if err != nil {
			require.Empty(t, number)
			return
		}
		require.Regexp(t, `^\+[1-9]\d{5,16}$`, number)
		again, err := phone.Normalize(number, "US")
		require.NoError(t, err)
		require.Equal(t, number, again)
	})
}

func ExampleNormalize() {
	fmt.Println(phone.Normalize("135 1234-5678", "CN"))
	_, err := phone.Normalize("+44 7400 123456", "CN", "CN", "HK")
	fmt.Println(err)
	// Output:
	// +8613512345678 <nil>
	// phone: the number's country, GB, is not accepted
}
