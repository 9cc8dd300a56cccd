package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/limiter/limiter/internal/store"
)

// The root package exports these errors, and says what they mean.
var (
	ErrInvalid     = errors.New("limiter: invalid input")
	ErrNever       = errors.New("limiter: can never be admitted")
	ErrUnavailable = errors.New("limiter: Redis is unavailable")
)

// RepeatError returns the error for a request of l that repeats another of the same call.
func RepeatError(l *Limiter) error {
	return fmt.Errorf("%w: limiter %q is asked twice about one subject", ErrInvalid, l.Name)
}

// An unavailableError says that the store gave no answer. It is never looked
// for in a chain of errors, where it could be the error of a rule.
type unavailableError struct {
	err    error
	outage bool // the call may fail open or fall back
}

func (e unavailableError) Error() string { return e.err.Error() }
func (e unavailableError) Unwrap() error { return e.err }

func unavailable(cause error) error {
	return unavailableError{
		err:    fmt.Errorf("%w: %w", ErrUnavailable, cause),
		outage: errors.As(cause, new(store.OutageError)),
	}
}

func isUnavailable(err error) bool {
	_, ok := err.(unavailableError) //nolint:errorlint // see unavailableError
	return ok
}

func isOutage(err error) bool {
	e, ok := err.(unavailableError) //nolint:errorlint // see unavailableError
	return ok && e.outage
}

// publicError turns an error from the store into one for the caller.
func publicError(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, store.ErrCrossShard): // the caller never sees it: the call is split, and made again
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, store.ErrBroken):
		return fmt.Errorf("limiter: %w", err)
	}
	return unavailable(err)
}
