package limiter

import (
	"errors"

	"github.com/limiter/limiter/internal/engine"
)

// Match these with [errors.Is]. No error quotes a subject, code or password.
var (
	// ErrInvalid says that the subject, cost or typed code is unusable.
	// Nothing was charged.
	ErrInvalid = engine.ErrInvalid
	// ErrNever says that no wait would help: the cost is above a limit, or a
	// [Between] is over. Nothing was charged. From a refund or a settlement, it says
	// that nothing was given back, because the pool has forgotten resets that followed
	// the charge. The rest was done: see [Result.Refund].
	ErrNever = engine.ErrNever
	// ErrUnavailable says that Redis gave no decision, and wraps the cause.
	// The call may have been charged once. A refund or a settlement can be called again.
	ErrUnavailable = engine.ErrUnavailable
)

var errNilContext = errors.New("limiter: the context is nil")
