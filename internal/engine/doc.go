// Package engine applies rules to a store. The root package validates the input
// before it comes here, and shapes the result afterwards.
//
// There are two paths, and each has its own files.
//
// A decision is about work that has not begun. It may refuse, and it has
// readings. Start at [Allow] in decision.go. A step (step.go) is the part of a
// decision that fits in one transaction, and shards.go runs several steps.
// cache.go and wait.go stand in front of that path, and usage.go reads more with one step.
// early.go charges a waiter before its bucket has room, and logs.go bounds what a call adds to Sliding logs.
// late.go refunds an admission whose reply came after its caller had left.
//
// An update is about work that is done or running. It never refuses, and it has
// no readings. It is a list of changes (update.go). edit.go makes changes from the
// limits that the rules give now, and sends them once. settle.go, refund.go and hold.go
// make them from the receipts of an earlier decision (admission.go). Those are
// deliveries (delivery.go, part.go), which the pool repeats after a failure (pending.go, repeat.go),
// and for which flush.go waits. A timer renews slots (renewals.go).
//
// Both paths ask the rules and reach the store through a transaction
// (transaction.go). In an outage, both use a limiter's share (share.go).
//
// A transaction passes through these stores, which a pool's limiters share (backend.go):
//
//	engine -> prefetch -> redisstore -> batch -> driver -> Redis
//	                   -> memstore, for a memory pool
//	       -> fallbackStore (a memstore), for a share
//
// Usage and the refund of an allotment skip prefetch.
//
// Its tests go through the public API, and are in internal/apitest and internal/storetest.
package engine
