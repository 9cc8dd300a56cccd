package breaker

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const ms = time.Millisecond

var (
	start       = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	errRefused  = errors.New("connection refused")
	errPassword = errors.New("wrong password")
)

func TestDownFailsEveryCallUntilNobodyHasAskedForAWhile(t *testing.T) {
	var b Breaker
	assert.NoError(t, b.Check(start, time.Second))
	assert.ErrorIs(t, b.Down(start, errRefused), ErrOutage)
	assert.ErrorIs(t, b.Check(start, time.Hour), errRefused)

	b.KeepOpen(start.Add(500 * ms))
	assert.ErrorIs(t, b.Check(start.Add(1400*ms), time.Hour), ErrOutage)
	assert.NoError(t, b.Check(start.Add(1401*ms), time.Hour))
	assert.False(t, b.Closed())
}

func TestATimeoutIsAnOutageOnlyAfterSilenceForThreeQuartersOfIt(t *testing.T) {
	var b Breaker
	b.Silent(749 * ms)
	assert.NotErrorIs(t, b.TimedOut(start, time.Second), ErrOutage)
	assert.True(t, b.Closed())

	b.Silent(ms)
	assert.ErrorIs(t, b.TimedOut(start, time.Second), ErrOutage)
	assert.ErrorIs(t, b.Check(start, time.Second), ErrOutage)
	assert.NoError(t, b.Check(start, 2*time.Second), "a more patient call still waits")
}

func TestAnyAnswerClosesTheBreaker(t *testing.T) {
	for name, answer := range map[string]func(*Breaker){
		"a batch":     func(b *Breaker) { b.Served(start) },
		"a rejection": func(b *Breaker) { b.Rejected(errPassword, start, start) },
		"a probe":     (*Breaker).ProbeAnswered,
	} {
		var b Breaker
		_ = b.Down(start, errRefused)
		answer(&b)
		assert.True(t, b.Closed(), name)
		assert.NoError(t, b.Check(start, ms), name)
	}
}

func TestSilenceSoonAfterASlowRejectionIsTheNextRejection(t *testing.T) {
	var b Breaker
	b.Rejected(errPassword, start, start.Add(300*ms))
	b.Silent(599 * ms)
	assert.Equal(t, errPassword, b.TimedOut(start, 100*ms))
	b.Silent(ms)
	assert.ErrorIs(t, b.TimedOut(start, 100*ms), ErrOutage)
}

func TestProbesSlowDownAndEveryFourthIsPatient(t *testing.T) {
	var b Breaker
	_ = b.Down(start, errRefused)
	var limits []time.Duration
	for range 4 {
		assert.True(t, b.ProbeDue(start))
		limits = append(limits, b.ProbeStarted(start, time.Second))
		assert.False(t, b.ProbeDue(start))
		b.ProbeEnded(start, start)
	}
	assert.Equal(t, []time.Duration{500 * ms, 500 * ms, 500 * ms, 2000 * ms}, limits)
	assert.False(t, b.ProbeDue(start.Add(99*ms)))
	assert.True(t, b.ProbeDue(start.Add(100*ms)))
}
