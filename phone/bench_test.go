package phone_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/limiter/limiter/phone"
)

func BenchmarkNormalize(b *testing.B) {
	many := strings.Fields("AT AU BE BR CA CH CN DE DK ES FI FR IE IN IT JP KR MX NL NO NZ PL PT SE SG US ZA GB")
	for _, c := range []struct {
		name, raw, region string
		only              []string
		want              error
	}{
		{"E.164", "+8613512345678", "CN", nil, nil},
		{"national", "135 1234 5678", "CN", []string{"CN"}, nil},
		{"a shared calling code", "+1 (604) 555-0123", "US", nil, nil},
		{"28 countries", "+44 7400 123456", "US", many, nil},
		{"pasted", "\u202atel:００８６ １３５－１２３４－５６７８\u202c", "US", nil, nil},
		{"256 bytes", "+86" + strings.Repeat(" ", 242) + "13512345678", "", nil, nil},
		{"too short", "135 1234", "CN", nil, phone.ErrLength},
		{"a landline", "+44 20 7946 0000", "", nil, phone.ErrNotMobile},
		{"another country", "+252 61 5123456", "US", many, phone.ErrCountry},
		{"256 digits", strings.Repeat("0", 256), "DE", nil, phone.ErrLength},
	} {
		b.Run(c.name, func(b *testing.B) {
			normalize := phone.Normalizer(c.region, c.only...)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := normalize(c.raw); !errors.Is(err, c.want) {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkCountry(b *testing.B) {
	for want, number := range map[string]string{"CN": "+8613512345678", "US": "+13125550123", "JM": "+18762101234"} {
		b.Run(want, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if got := phone.Country(number); got != want {
					b.Fatal(got)
				}
			}
		})
	}
}

func BenchmarkRange(b *testing.B) {
	for b.Loop() {
		if got := phone.Range("+8613512345678"); got != "+861351234" {
			b.Fatal(got)
		}
	}
}
