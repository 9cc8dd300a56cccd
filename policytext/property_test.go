package policytext_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
	"github.com/limiter/limiter/policytext"
)

// A writer makes random limits, each with one of the ways to write it.
type writer struct{ *rand.Rand }

func (w writer) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

// word writes a keyword in any letter case, with spaces around it.
func (w writer) word(s string) string {
	return w.pick(" ", "  ", "\t") + w.pick(s, strings.ToUpper(s), strings.ToUpper(s[:1])+s[1:]) + w.pick(" ", "  ")
}

// amount is now and then out of range.
func (w writer) amount() int { return w.IntN([]int{30, 11_000, 2_000_000_000}[w.IntN(3)]) }

func (w writer) duration() (time.Duration, string) {
	i, n := w.IntN(5), w.IntN([]int{3, 420}[w.IntN(2)])
	d := time.Duration(n) * []time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour, day}[i]
	unit := w.pick(strings.Fields([]string{"ms milliseconds", "s sec second", "m min minutes", "h hour", "d days"}[i])...)
	spaced := w.word(unit)
	if unit == "m" { // a capital M is ambiguous
		spaced = strings.ToLower(spaced)
	}
	return d, w.pick(d.String(), fmt.Sprint(n, unit), fmt.Sprint(n, spaced), fmt.Sprintf("%.3fs", d.Seconds()))
}

func (w writer) limit() (Limit, string) {
	n, burst := w.amount(), w.amount()
	d, span := w.duration()
	rate, place := fmt.Sprint(n, w.pick("/", " / ", w.word("per"))), w.pick("UTC", "Asia/Shanghai", "America/Port-au-Prince")
	switch w.IntN(10) {
	case 0:
		return Window(n, d), rate + span
	case 1:
		return Sliding(n, d), rate + span + w.word("sliding")
	case 2:
		return Bucket(n, d, burst), fmt.Sprint(rate, span, w.word("burst"), burst)
	case 3:
		return Daily(n, zone(place)), rate + w.word("day") + w.word("in") + place
	case 4:
		return Monthly(n, zone(place)), rate + w.word("month") + w.word("in") + place
	case 5:
		return Cooldown(d), w.word("cooldown") + span
	case 6:
		return Concurrent(n, d), fmt.Sprint(w.word("concurrent"), n, w.word("lease"), span)
	case 7:
		waits, texts := make([]time.Duration, 1+w.IntN(17)), make([]string, 17)
		for i := range waits {
			waits[i], texts[i] = w.duration()
		}
		return Backoff(d, waits...), w.word("backoff") + strings.Join(texts, " ") + w.word("forget") + span
	case 8:
		return Blocklist(), w.word("blocklist")
	}
	return Unlimited(), w.word("unlimited")
}

func (w writer) policy() (policy Policy, text string) {
	for range 1 + w.IntN(4) {
		limit, rule := w.limit()
		if name := w.pick("Free", "in", "v1.2_a-b"); w.IntN(3) == 0 {
			limit, rule = limit.Named(name), rule+w.word("as")+name
		}
		if w.IntN(3) == 0 {
			limit, rule = limit.Shadow(), rule+w.word("shadow")
		}
		policy, text = append(policy, limit), text+rule+w.pick(",", ";", "\n", "\r\n", " # a, and b\n", w.word("and"), ", and ")
	}
	return policy, text
}

func TestParseAgreesWithTheConstructorsAndNew(t *testing.T) {
	const policies = 3000
	w, valid := writer{rand.New(rand.NewPCG(1, 2))}, 0
	for range policies {
		want, text := w.policy()
		got, err := policytext.Parse(text)
		if _, refused := New(memory.NewPool(), "test", want); refused != nil {
			require.Error(t, err, text)
			continue
		}
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
		valid++
	}
	require.InDelta(t, policies/2, valid, policies/4, "both outcomes must be common")
}

// checkAnyText reports whether the text is a policy. If so, New must accept it,
// and it must survive a round trip.
func checkAnyText(t *testing.T, text string) bool {
	var policy, again policytext.Policy
	if err := policy.UnmarshalText([]byte(text)); err != nil {
		require.Zero(t, policy, text)
		return false
	}
	_, err := New(memory.NewPool(), "test", policy.Policy)
	require.NoError(t, err, text)
	written, err := policy.MarshalText()
	require.NoError(t, err, text)
	require.NoError(t, again.UnmarshalText(written), text)
	require.Equal(t, policy, again, text)
	return true
}

func TestAMistypedPolicyIsAnErrorOrStillValid(t *testing.T) {
	w, valid := writer{rand.New(rand.NewPCG(3, 4))}, 0
	for range 3000 {
		_, text := w.policy()
		at := w.IntN(len(text))
		typo := w.pick("", " ", "0", ".", "-", "/", ",", "d", "\"", "\x00", "\xff", "٣", " as ", " in ", "999999999999")
		if checkAnyText(t, text[:at]+typo+text[at+w.IntN(2):]) {
			valid++
		}
	}
	require.Greater(t, valid, 100)
}

func FuzzParse(f *testing.F) {
	for text := range accepted {
		f.Add(text)
	}
	for text := range rejected {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) { checkAnyText(t, text) })
}
