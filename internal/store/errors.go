package store

import "errors"

var (
	// ErrBroken is the error for a key that something else wrote.
	ErrBroken = errors.New("WRONGTYPE: a key of this subject holds something else; Reset clears a counter, and Unblock a block")
	// ErrCrossShard says that nothing ran, because the store has turned out to
	// be sharded and the transaction has several subjects.
	ErrCrossShard error = NotAppliedError{errors.New("the subjects are on several shards")}
)

// An OutageError says that no serving store could be reached.
type OutageError struct{ Cause error }

func (e OutageError) Error() string { return e.Cause.Error() }
func (e OutageError) Unwrap() error { return e.Cause }

// A NotAppliedError says that the transaction certainly changed nothing, and never will.
type NotAppliedError struct{ Cause error }

func (e NotAppliedError) Error() string { return e.Cause.Error() }
func (e NotAppliedError) Unwrap() error { return e.Cause }

// MayHaveApplied reports whether a transaction for which Apply returned err may have changed something.
func MayHaveApplied(err error) bool { return !errors.As(err, new(NotAppliedError)) }
