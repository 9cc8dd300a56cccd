package typed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/limiter/limiter/internal/typed"
)

func TestSpellingsOfARecipientFoldToOne(t *testing.T) {
	for want, spellings := range map[string][]string{
		"+8613512345678": {
			"+86 135 1234 5678", "(+86) 135-1234-5678", "＋８６　１３５（１２３４）５６７８", "+86.135.1234.5678",
			"\u202a+86\u00a0135\u20111234\u200b5678\u202c\r\n", "+٨٦١٣٥١٢٣٤٥٦٧٨",
		},
		"5550123":         {"555-0123", "[555] 0123"},
		"ada@example.com": {"Ada@Example.COM", " ADA@example.com\ufeff\n"},
		"Émile@\xff.fr":   {"ÉMILE@\xff.FR"},
		"User-42":         {" User-42\t"},
	} {
		for _, spelling := range append(spellings, want) {
			assert.Equal(t, want, typed.Fold(spelling), spelling)
		}
	}
}

func TestOtherTextKeepsItsSpelling(t *testing.T) {
	for _, text := range []string{
		"Ada", "@Ada", "Ada@", "@", " ", "55-0123", "1234 5678 9012 3456", "192.168.100.200", "135+1234 5678", "++86 135 1234",
		"555-0123 x4", "a b", "\xff",
	} {
		assert.Equal(t, text, typed.Fold(text))
	}
}
