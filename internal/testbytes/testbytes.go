// Package testbytes lets a test see that large input is not copied.
package testbytes

import "runtime"

// Allocated returns how many bytes the process allocates during f. No other test may run meanwhile.
func Allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
