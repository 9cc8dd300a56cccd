package policytext_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/limiter/limiter/policytext"
)

func BenchmarkParse(b *testing.B) {
	var sixteen []string
	for i := range 4 {
		sixteen = append(sixteen, fmt.Sprintf("5/%dh as window%[1]d; 5/%[1]dh sliding as log%[1]d; 5/%[1]dh burst 9 as bucket%[1]d; cooldown %[1]ds as pause%[1]d", i+1))
	}
	for _, c := range []struct {
		name, text string
		valid      bool
	}{
		{"one rule", "3/minute", true},
		{"a time zone", "10/day in Asia/Shanghai and 1/minute", true},
		{"16 rules", strings.Join(sixteen, "\n"), true},
		{"4 KB of comments", strings.Repeat("# a remark of some length\n", 155) + "3/minute", true},
		{"4 KB of rules", strings.Repeat("unlimited,", 409), false},
		{"4 KB of waits", "backoff " + strings.Repeat("1s ", 1350) + "forget 1h", false},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := policytext.Parse(c.text); (err == nil) != c.valid {
					b.Fatal(err)
				}
			}
		})
	}
}
