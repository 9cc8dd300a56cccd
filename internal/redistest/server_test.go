package redistest

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestKillWaitsForAChildThatWritesASnapshot(t *testing.T) {
	const timePerKey = 200 * time.Millisecond
	s := Start(t, "--rdb-key-save-delay", strconv.FormatInt(timePerKey.Microseconds(), 10))
	s.Do("SET", "key", "value")

	began := time.Now()
	s.Do("BGSAVE")
	s.Kill()
	assert.GreaterOrEqual(t, time.Since(began), timePerKey, "the child cannot have ended yet")
}
