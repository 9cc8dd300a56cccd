package store

import "errors"

var (
	// ErrBroken is the error for a key that something else wrote.
	ErrBroken = errors.New("WRONGTYPE: a key of this subject holds something else; Reset clears a counter, and Unblock a block")
	// ErrCrossShard says that nothing ran, because the store has turned out to
	// be sharded and the transaction has several hash tags. No other transaction
	// with its Marker has been applied, or will be.
	ErrCrossShard = errors.New("the subjects are on several shards")
	// ErrHalfApplied says that an earlier attempt of an update failed after it had begun to write.
	ErrHalfApplied = errors.New("it failed halfway, so a repeat could apply a part of it twice")
)

// An OutageError says that no serving store could be reached.
type OutageError struct{ Cause error }

func (e OutageError) Error() string { return e.Cause.Error() }
func (e OutageError) Unwrap() error { return e.Cause }
