package redisstore

import "github.com/limiter/limiter/internal/store"

// A job is a transaction, and what the script needs beside it.
type job struct {
	*store.Tx
	reset int64 // if it has a Reset, the number for its tombstones
}
