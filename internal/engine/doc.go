// Package engine applies rules to a store. The root package validates the input
// before it comes here, and shapes the result afterwards.
//
// There are two paths, and each has its own files.
//
// A decision is about work that has not begun. It may refuse, and it has
// readings. Start at [Allow] in decision.go. A step (step.go) is the part of a
// decision that fits in one transaction, and shards.go runs several steps.
// cache.go and wait.go stand in front of that path, and usage.go reads more with one step.
//
// An update is about work that is done or running. It never refuses, and it has
// no readings. It is a list of changes, which update.go sends. edit.go makes
// changes from the limits that the rules give now. settle.go, refund.go and hold.go
// make them from the receipts of an earlier decision (admission.go). After a failure,
// correction.go keeps what the caller can send again, and timers repeat a slot's
// renewal (renewals.go) and release (free.go).
//
// Both paths ask the rules and reach the store through a transaction
// (transaction.go). In an outage, both use a limiter's share (share.go).
package engine
