package proxydetect_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/limiter/limiter/internal/proxydetect"
)

func TestOnlyAScriptBetweenTwoRefusalsConfirmsAProxy(t *testing.T) {
	var d proxydetect.Detector
	now := time.Unix(1e9, 0)
	asked, refused, nothing := func() { d.Asked(now) }, func() { d.Refused(now) }, func() {}
	for i, step := range []struct {
		event             func()
		advance           time.Duration
		known, proxy, due bool
	}{
		{asked, 0, false, false, true},
		{refused, 0, true, true, false},
		{refused, time.Hour, true, true, false},
		{d.ScriptRan, 0, true, true, true},
		{asked, time.Second - 1, true, true, false},
		{nothing, 1, true, true, true},
		{refused, time.Minute - 1, true, true, false},
		{d.ScriptRan, 0, true, true, false},
		{nothing, 1, true, true, true},
		{d.NoScript, time.Hour, true, false, false},
		{refused, time.Hour, true, false, false},
	} {
		step.event()
		now = now.Add(step.advance)
		assert.Equal(t, []bool{step.known, step.proxy, step.due}, []bool{d.Known(), d.Proxy(), d.Due(now)}, i)
	}
}
