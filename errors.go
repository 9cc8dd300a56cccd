package limiter

import (
	"errors"

	"github.com/limiter/limiter/internal/engine"
)

// Match these with [errors.Is]. No error quotes a subject, code or password.
var (
	// ErrInvalid says that the subject, cost, target or typed code is unusable.
	// Nothing was charged.
	ErrInvalid = engine.ErrInvalid
	// ErrNever says that no wait would help: the cost is above a limit, or a
	// [Between] is over. Nothing was charged. From a refund, a settlement or [Flush],
	// it says that the pool has given an update up.
	ErrNever = engine.ErrNever
	// ErrUnavailable says that Redis gave no decision, and wraps the cause.
	// A refund or a settlement is then repeated in the background. Any other call
	// may have been charged once, if its reply was lost.
	ErrUnavailable = engine.ErrUnavailable
)

var errNilContext = errors.New("limiter: the context is nil")
