package driver

import (
	"errors"
	"fmt"
)

// ErrPanicked matches the error for a panic in the importer's pool, connection,
// hook, dialer or credentials provider. It is no outage.
var ErrPanicked = Mark(errors.New("the pool or client panicked"), ErrRejected)

// Panicked returns the error for a panic. It does not wrap the cause, which could look like an outage.
func Panicked(cause any) error { return fmt.Errorf("%w: %v", ErrPanicked, cause) }

// Recover turns a panic into an error. Defer it around the importer's code on any
// goroutine of this library, where the importer cannot recover.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = Panicked(cause)
	}
}

// Catch returns the error of f, or that for its panic.
func Catch(f func() error) (err error) {
	defer Recover(&err)
	return f()
}
