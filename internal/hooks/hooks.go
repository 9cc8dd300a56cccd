// Package hooks lets this module's other packages use what the root package
// does not export. The root sets each variable. They take and return any, because
// this package cannot import the root.
//
// It is tested through its users, httplimit and doctor.
package hooks

import (
	"context"
	"time"
)

// FirstRequest takes a *limiter.Result, and returns the *limiter.Status of the
// deciding rule of its first request alone. That is zero if it has no enforced rule.
var FirstRequest func(result any) any

// Options takes a []limiter.Option, and returns the prefix and timeout that they set.
var Options func(opts any) (prefix string, timeout time.Duration, err error)

// WaitAtMost takes a []limiter.Request, and returns a limiter.Result. It is limiter.WaitAll,
// except that a wait beyond the patience, or beyond ctx's deadline, is a refusal and no error.
var WaitAtMost func(ctx context.Context, patience time.Duration, reqs any) (result any, err error)
