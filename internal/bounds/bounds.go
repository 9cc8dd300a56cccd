// Package bounds has the stated limits on input, and checks them. They keep every
// sum in Lua below 2^53, and the work of one decision small.
//
// Its tests are in internal/apitest (input_test.go).
package bounds

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

// The limits.
const (
	MaxSubject      = 512
	MaxShardKey     = 512
	MaxTargetText   = 4096 // bytes of a code's Purpose, and of its Session
	MaxRules        = 16
	MaxRequests     = 16
	MaxLogged       = 10_000  // units of Sliding, or slots of Concurrent
	MaxLoggedInCall = 100_000 // units that one call adds to all its Sliding logs
	MaxWaits        = 16
	MinSecret       = 32
	MaxAmount       = 1_000_000_000_000
	MaxRefill       = 100 * 365 * 24 * time.Hour

	maxName     = 64
	maxDuration = 400 * 24 * time.Hour
)

// NameSyntax describes what IsName accepts.
const NameSyntax = `1 to 64 ASCII letters, digits and "_.-"`

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

// IsName reports whether name is fit for a limiter or a rule.
func IsName(name string) bool { return isMadeOf(name, nameCharacters) }

// IsPrefix is IsName, but also accepts a colon.
func IsPrefix(prefix string) bool { return isMadeOf(prefix, nameCharacters+":") }

func isMadeOf(name, characters string) bool {
	return name != "" && len(name) <= maxName && strings.Trim(name, characters) == ""
}

// CheckAmount returns an error that names the field, unless n is from 1 to most.
func CheckAmount(field string, n int, most int64) error {
	if n < 1 || int64(n) > most {
		return fmt.Errorf("%s must be from 1 to %d, not %d", field, most, n)
	}
	return nil
}

// CheckDuration returns an error that names the field, unless d is from 1 ms to 400 days.
func CheckDuration(field string, d time.Duration) error {
	switch {
	case 0 < d && d < time.Millisecond:
		return fmt.Errorf("%s must be at least 1ms, not %v; is a unit such as time.Second missing?", field, d)
	case d <= 0 || d > maxDuration:
		return fmt.Errorf("%s must be from 1ms to 400 days, not %v", field, d)
	}
	return nil
}

// IsNil also sees a nil pointer or function inside an interface.
func IsNil[T any](value T) bool {
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Func {
		return v.IsNil()
	}
	return !v.IsValid()
}
