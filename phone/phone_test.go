package phone_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nyaruka/phonenumbers/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/testbytes"
	"github.com/limiter/limiter/phone"
)

var spellings = []string{
	"13512345678", "+86 135-1234-5678", "008613512345678", "１３５１２３４５６７８", "8613512345678", "013512345678",
	"（＋８６）１３５　１２３４　５６７８", "(+86) 135.1234.5678", "\u202a+86 135\u00a01234\u20115678\u202c", "١٣٥١٢٣٤٥٦٧٨", " 135 1234 5678\r\n",
	"+86 (0)135 1234 5678", "+0086 135 1234 5678", "+86 +86 135 1234 5678", "++8613512345678", "+86 86 135 1234 5678",
	"+86 0086 135 1234 5678", "TEL:%2B86%20135-1234-5678", "’+8613512345678", `="13512345678"`, "13512345678.00\n",
}

type rejection struct {
	kind  error
	cause string
}

// rejected has numbers as typed in CN, where only CN and US are accepted.
var rejected = map[string]rejection{
	"":                         {phone.ErrFormat, "empty"},
	"135a12345678":             {phone.ErrFormat, "letters"},
	"135x12345678":             {phone.ErrFormat, "letters"},
	"1351234567O":              {phone.ErrFormat, "letters"},
	"13512345678x1":            {phone.ErrFormat, "extension"},
	"13512345678 ext. 12":      {phone.ErrFormat, "extension"},
	"13512345678#1":            {phone.ErrFormat, "extension"},
	"tel:+8613512345678;ext=1": {phone.ErrFormat, "extension"},
	"1.35123E+10":              {phone.ErrFormat, "spreadsheet"},
	"135+12345678":             {phone.ErrFormat, "not a digit"},
	"+86 +1 201 555 0123":      {phone.ErrFormat, "not a digit"},
	"13512345678\xff":          {phone.ErrFormat, "not a digit"},
	"+999 135 1234 5678":       {phone.ErrFormat, "country code"},
	"12012345678":              {phone.ErrFormat, "not valid in CN; for another country, begin with + and the country code"},
	"+":                        {phone.ErrLength, "too short"},
	"1351234567":               {phone.ErrLength, "too short"},
	"1351234567.0":             {phone.ErrLength, "too short"},
	"+49 1512 345678":          {phone.ErrLength, "too short"},
	"135123456789":             {phone.ErrLength, "too long"},
	"+7 777 123 4567 8":        {phone.ErrLength, "too long"},
	strings.Repeat("1", 300):   {phone.ErrLength, "too long"},
	"4008123123":               {phone.ErrNotMobile, "not a mobile"},
	"010 6552 9988":            {phone.ErrNotMobile, "landline"},
	"+49 491 701234567":        {phone.ErrNotMobile, "landline"},
	"+44 909 879 0000":         {phone.ErrNotMobile, "premium"},
	"+1 800 234 5678":          {phone.ErrNotMobile, "toll-free"},
	"+86 120 1234 5678":        {phone.ErrNotMobile, "no mobile begins"},
	"+44 7400 123456":          {phone.ErrCountry, "country, GB,"},
	"+1 876 210 1234":          {phone.ErrCountry, "country, JM,"},
	"+1 787 234 5678":          {phone.ErrCountry, "country, PR,"},
	"+881 6 123 45678":         {phone.ErrCountry, "no country"},
}

// kinds returns the exported errors that err matches.
func kinds(err error) []error {
	all := []error{phone.ErrFormat, phone.ErrLength, phone.ErrNotMobile, phone.ErrCountry}
	return slices.DeleteFunc(all, func(kind error) bool { return !errors.Is(err, kind) })
}

func TestEverySpellingIsOneNumber(t *testing.T) {
	for _, raw := range spellings {
		got, err := phone.Normalizer("cn", "cn")(raw)
		assert.NoError(t, err, "%q", raw)
		assert.Equal(t, "+8613512345678", got, "%q", raw)
	}
}

func TestErrorsNameTheCauseAndNotTheNumber(t *testing.T) {
	for raw, want := range rejected {
		got, err := phone.Normalize(raw, "CN", "CN", "US")
		assert.Empty(t, got)
		if assert.ErrorContains(t, err, want.cause, "%q", raw) {
			assert.NotRegexp(t, `\d`, err.Error())
			assert.Equal(t, []error{want.kind}, kinds(err), "%q", raw)
		}
	}
}

func TestRegionalSpellings(t *testing.T) {
	for _, c := range []struct{ raw, region, want string }{
		{"011 15-2345-6789", "AR", "+5491123456789"},
		{"+54 9 11 2345 6789", "", "+5491123456789"},
		{"+52 1 222 123 4567", "", "+522221234567"},
		{"044 222 123 4567", "MX", "+522221234567"},
		{"045 222 123 4567", "MX", "+522221234567"},
		{"01 222 123 4567", "MX", "+522221234567"},
		{"491701234567", "DE", "+491701234567"},
		{"8123456789.0", "ID", "+628123456789"},
		{"8123.456.780", "ID", "+628123456780"},
		{"9876.0000", "HK", "+85298760000"},
		{"135 1234 5678.000", "CN", "+8613512345678"},
		{"+1 983 555 0123", "", "+19835550123"},
		{"001 65 9234 5678", "KR", "+6592345678"},
		{"0044 7400 123456", "KR", "+447400123456"},
		{"8~10 44 7400 123456", "RU", "+447400123456"},
	} {
		got, err := phone.Normalize(c.raw, c.region)
		assert.NoError(t, err, c.raw)
		assert.Equal(t, c.want, got)
	}
}

func TestRegionalMistakes(t *testing.T) {
	for _, c := range []struct {
		raw, region string
		rejection
	}{
		{"11 2345-6789", "AR", rejection{phone.ErrNotMobile, "9 after +54, or 15"}},
		{"+54 351 234 5678", "", rejection{phone.ErrNotMobile, "9 after +54, or 15"}},
		{"(21) 8123-4567", "BR", rejection{phone.ErrLength, "ninth digit"}},
		{"(21) 3123-4567", "BR", rejection{phone.ErrNotMobile, "landline"}},
		{"001 65 6234 5678", "KR", rejection{phone.ErrNotMobile, "landline"}},
		{"00798 1234 5678", "KR", rejection{phone.ErrNotMobile, "toll-free"}},
		{"0086 135 1234 5678", "KR", rejection{phone.ErrFormat, "begin with +"}}, // 008 is a Korean prefix
		{"0812-3456-789.0", "ID", rejection{phone.ErrFormat, "decimals"}},
		{"812345678.000", "ID", rejection{phone.ErrFormat, "decimals"}},
		{"06 12 34 56 7", "FR", rejection{phone.ErrLength, "too short"}},
		{"447400123456", "DE", rejection{phone.ErrNotMobile, "+ and the country code"}},
		{"447400123456", "US", rejection{phone.ErrFormat, "+ and the country code"}},
		{"13512345678", "", rejection{phone.ErrFormat, "+ and the country code"}},
	} {
		_, err := phone.Normalize(c.raw, c.region)
		assert.ErrorContains(t, err, c.cause, c.raw)
		assert.Equal(t, []error{c.kind}, kinds(err), c.raw)
	}
}

func TestAForeignNumberIsAskedForItsCountryCode(t *testing.T) {
	for _, raw := range []string{"07400 123456", "447400123456"} {
		_, err := phone.Normalize(raw, "CN", "CN", "GB")
		assert.ErrorIs(t, err, phone.ErrFormat, raw)
		assert.ErrorContains(t, err, "+ and the country code")
		_, err = phone.Normalize(raw, "CN", "CN")
		assert.NotContains(t, err.Error(), "country code", "that would not help")
	}
}

func TestTerritoriesAreListedSeparately(t *testing.T) {
	for _, raw := range []string{"+1 787 234 5678", "+44 7797 712345"} {
		_, err := phone.Normalize(raw, "", "US", "GB")
		assert.ErrorIs(t, err, phone.ErrCountry)
		_, err = phone.Normalize(raw, "", "PR", "JE")
		assert.NoError(t, err)
	}
}

// eachMobile calls f with the example mobile of every region that has one.
func eachMobile(f func(region string, number *phonenumbers.PhoneNumber, e164 string)) {
	for region := range phonenumbers.GetSupportedRegions() {
		if number := phonenumbers.GetExampleNumberForTypeInRegion(region, phonenumbers.MOBILE); number != nil {
			f(region, number, phonenumbers.Format(number, phonenumbers.E164))
		}
	}
}

func TestEveryRegionsMobileInEverySpelling(t *testing.T) {
	eachMobile(func(region string, number *phonenumbers.PhoneNumber, e164 string) {
		international, bare := phonenumbers.Format(number, phonenumbers.INTERNATIONAL), phonenumbers.GetNationalSignificantNumber(number)
		for _, raw := range []string{
			e164, e164[1:], "'" + e164, e164[1:] + ".0", bare, bare + ".0", bare + ".00", international,
			strings.ReplaceAll(international, " ", "."), fmt.Sprintf("+%d %s", number.GetCountryCode(), international),
			phonenumbers.Format(number, phonenumbers.NATIONAL), phonenumbers.Format(number, phonenumbers.RFC3966),
		} {
			got, err := phone.Normalize(raw, region, region)
			assert.NoError(t, err, "%s in %s", raw, region)
			assert.Equal(t, e164, got, "%s in %s", raw, region)
		}
		for _, abroad := range []string{"", "US"} {
			got, _ := phone.Normalize("00"+e164[1:], abroad)
			assert.Equal(t, e164, got, "after 00 in %q", abroad)
		}
	})
}

func TestNoSpellingBecomesAnotherNumber(t *testing.T) {
	eachMobile(func(region string, number *phonenumbers.PhoneNumber, e164 string) {
		code, national := fmt.Sprint(number.GetCountryCode()), phonenumbers.Format(number, phonenumbers.NATIONAL)
		bare := phonenumbers.GetNationalSignificantNumber(number)
		for _, raw := range []string{
			"00" + e164[1:], "+" + code + " (0)" + bare, code + " " + national, "+" + code + " " + national,
			"+" + code + " " + e164[1:], "+" + code + " 00" + e164[1:], national + ".0", bare + ".000", bare + ",0", bare + " x1",
		} {
			if got, err := phone.Normalize(raw, region); err == nil {
				assert.Equal(t, e164, got, "%s in %s", raw, region)
			}
		}
	})
}

func TestRegionsAreReadAsPeopleWriteThem(t *testing.T) {
	countries := strings.Split(" cn, us", ",")
	normalize, err := phone.NewNormalizer(countries[0], countries...)
	require.NoError(t, err)
	countries[1] = "GB" // the normalizer has its own copy
	for raw, want := range map[string]string{"135 1234 5678": "+8613512345678", "+1 201 555 0123": "+12015550123", "+44 7400 123456": ""} {
		got, _ := normalize(raw)
		assert.Equal(t, want, got)
	}
}

func TestABadRegionIsFoundAtStartUp(t *testing.T) {
	for cause, regions := range map[string][]string{
		`region is unknown: use "GB"`:          {"uk"},
		`not "China"`:                          {"China"},
		`not text with digits`:                 {"+8613512345678"},
		`entry 2 of only: use "GB"`:            {"", "CN", "UK"},
		`accepted country is unknown: entry 1`: {"CN", ""},
	} {
		_, err := phone.NewNormalizer(regions[0], regions[1:]...)
		assert.ErrorContains(t, err, cause)
		assert.Empty(t, kinds(err), "it is not the user's mistake")
		_, later := phone.Normalizer(regions[0], regions[1:]...)("+8613512345678")
		assert.Equal(t, err, later)
	}
}

func TestCountryAndRange(t *testing.T) {
	for e164, want := range map[string][2]string{
		"+8613512345678":    {"CN", "+861351234"},
		"+17872345678":      {"PR", "+1787234"},
		"+447797712345":     {"JE", "+44779771"},
		"+358412345678":     {"FI", "+35841234"},
		"+390212345678":     {"IT", "+39021234"},
		"+3900212345678":    {"", "+390021234"},
		"+6907290":          {"TK", "+690"},
		"+881612345678":     {"", "+88161234"},
		"+999123456789":     {"", "+99912345"},
		"+44740012":         {"", "+4474"},
		"13512345678":       {},
		"+86 135 1234 5678": {},
		"+8613512345678\n":  {},
		"+123":              {},
		"":                  {},
	} {
		assert.Equal(t, want, [2]string{phone.Country(e164), phone.Range(e164)}, "%q", e164)
	}
	eachMobile(func(region string, number *phonenumbers.PhoneNumber, e164 string) {
		assert.Equal(t, phonenumbers.GetRegionCodeForNumber(number), phone.Country(e164), region)
	})
}

func FuzzNormalize(f *testing.F) {
	regions := slices.Sorted(maps.Keys(phonenumbers.GetSupportedRegions()))
	for _, raw := range slices.Concat(spellings, slices.Collect(maps.Keys(rejected))) {
		f.Add(raw, uint8(slices.Index(regions, "CN")))
	}
	f.Fuzz(func(t *testing.T, raw string, region uint8) {
		number, err := phone.Normalize(raw, regions[int(region)%len(regions)])
		if err != nil {
			require.Empty(t, number)
			require.Len(t, kinds(err), 1)
			return
		}
		require.NotEmpty(t, phone.Range(number), "it is in E.164 form")
		again, err := phone.Normalize(number, "US")
		require.NoError(t, err)
		require.Equal(t, number, again)
	})
}

func TestALargeRegionIsRefusedWithoutACopy(t *testing.T) {
	large := strings.Repeat("cn", 4<<20)
	allocated := testbytes.Allocated(func() {
		_, err := phone.NewNormalizer(large)
		assert.ErrorContains(t, err, "two-letter code")
		_, err = phone.NewNormalizer("", large)
		assert.ErrorContains(t, err, "two-letter code")
	})
	assert.Less(t, allocated, uint64(1<<20))
}

// A number in E.164 form takes a quicker path, which its spelling with 00 does not.
func TestE164IsReadAsItsOtherSpellingsAre(t *testing.T) {
	eachMobile(func(_ string, number *phonenumbers.PhoneNumber, e164 string) {
		random := rand.New(rand.NewPCG(number.GetNationalNumber(), 1))
		code := fmt.Sprint("+", number.GetCountryCode())
		national := strings.TrimPrefix(e164, code)
		for _, prefix := range []string{"", "0", "00", "1", "8", "9"} {
			changed := []byte(national)
			changed[random.IntN(len(changed))] = byte('0' + random.IntN(10))
			for _, text := range []string{code + prefix + national, code + prefix + string(changed)} {
				want, wantErr := phone.Normalize("00"+text[1:], "")
				got, err := phone.Normalize(text, "")
				assert.Equal(t, want, got, text)
				assert.Equal(t, kinds(wantErr), kinds(err), text)
			}
		}
	})
}

func TestNoTextIsParsedOnceForEachOfItsZeros(t *testing.T) {
	normalize := phone.Normalizer("DE", "DE", "FR", "GB", "US")
	work := func(raw string) float64 {
		return testing.AllocsPerRun(10, func() {
			_, err := normalize(raw)
			require.Error(t, err)
		})
	}
	assert.Less(t, work(strings.Repeat("0", 40)), 2*work("0000"))
}

func TestOver40DigitsAreTooLong(t *testing.T) {
	got, err := phone.Normalize(strings.Repeat("0", 28)+"447400123456", "")
	require.NoError(t, err)
	assert.Equal(t, "+447400123456", got)
	_, err = phone.Normalize(strings.Repeat("0", 28)+"8613512345678", "")
	assert.ErrorIs(t, err, phone.ErrLength)
}
