package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/limiter/limiter/internal/redistest"
)

func TestTheBenchmarkRuns(t *testing.T) {
	redistest.Start(t) // skips if there is no Redis
	var out strings.Builder
	report(&out, settings{rounds: 1, turn: 20 * time.Millisecond, many: 1000})
	for _, r := range races(1000) {
		for _, c := range r.contenders {
			assert.Contains(t, out.String(), "| "+c.name+" |")
		}
	}
	assert.Contains(t, out.String(), "Live heap")
}
