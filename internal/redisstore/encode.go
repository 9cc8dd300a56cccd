package redisstore

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// encode appends the key count, the keys of the jobs, and the one argument that batch.lua reads.
func encode(args []any, jobs []job) []any {
	var count, size int
	for _, j := range jobs {
		for k := range j.keys {
			count++
			size += k.size()
		}
	}
	args = append(args, count)
	var names strings.Builder // one allocation holds them all
	names.Grow(size)
	for _, j := range jobs {
		for k := range j.keys {
			args = append(args, k.writeTo(&names))
		}
	}

	in := make(input, 0, 192).add(seed(jobs))
	for len(jobs) > 0 {
		n := 1
		for n < len(jobs) && sameRun(jobs[0], jobs[n]) {
			n++
		}
		in = in.addRun(jobs[0], n)
		jobs = jobs[n:]
	}
	return append(args, []byte(in))
}

// seed returns the random number that marks are made from. Fixed windows have no
// marks, and Lua saves a copy of an argument that it has seen before.
func seed(jobs []job) int64 {
	if len(jobs) == 1 && opOf(jobs[0].Tx) == shortWindows {
		return 0
	}
	return rand.Int64N(1 << 52)
}

// sameRun reports whether two jobs differ only in their keys. They may come from different limiters.
func sameRun(a, b job) bool {
	if a.Op == store.Update || a.Op == deleteMarkers || a.Code != nil { // such jobs seldom match
		return false
	}
	sameHeader := a.Op == b.Op && a.Forecast == b.Forecast && a.From == b.From && a.To == b.To && a.deadline == b.deadline
	if !sameHeader || len(a.Checks) != len(b.Checks) {
		return false
	}
	for i := range a.Checks {
		if !sameCheck(&a.Checks[i], &b.Checks[i]) {
			return false
		}
	}
	return true
}

func sameCheck(a, b *store.Check) bool {
	sameShape := a.Limit == b.Limit || a.Shape == b.Shape // comparing the pointers is quicker
	return sameShape && a.Cost == b.Cost && a.Action == b.Action && a.SharesKey == b.SharesKey
}

// These operations are Allow for a job that may take a short path.
const (
	shortWindows = -1
	shortBucket  = -2
)

// opOf returns the job's operation in Lua. It lists what each short path handles,
// so that anything else goes to decide.lua.
func opOf(tx *store.Tx) int64 {
	short := tx.Op == store.Allow && !tx.Forecast
	windows := true
	for i := range tx.Checks {
		c := &tx.Checks[i]
		short = short && c.Action == store.PayOnAdmission && !c.SharesKey
		windows = windows && (c.Kind == store.Window || c.Kind == store.Cooldown || c.Kind == store.Between)
	}
	switch {
	case short && windows:
		return shortWindows
	case short && len(tx.Checks) == 1 && tx.Checks[0].Kind == store.Bucket:
		return shortBucket
	}
	return int64(tx.Op)
}

// An input is the script's argument: little-endian doubles, which Lua reads much
// faster than text.
type input []byte

func (in input) add(numbers ...int64) input {
	for _, n := range numbers {
		in = binary.LittleEndian.AppendUint64(in, math.Float64bits(float64(n)))
	}
	return in
}

// setLength writes the number of bytes that follow start into the number before start.
func (in input) setLength(start int) input {
	in[:start-8].add(int64(len(in) - start))
	return in
}

// addRun adds a run of jobs that are like j.
func (in input) addRun(j job, jobs int) input {
	in = in.add(opOf(j.Tx), int64(j.keyCount()), int64(jobs), j.From, j.To, j.deadline, 0)
	start := len(in)
	switch j.Op {
	case deleteMarkers:
		in = in.add(0, 0, 0, 0) // batch.lua reads so far in every run
	case store.Update:
		in = in.addUpdate(j)
	default:
		in = in.addDecision(j)
	}
	return in.setLength(start)
}

func (in input) addDecision(j job) input {
	in = in.addChecks(j)
	if j.Code == nil {
		return in
	}
	text, _ := json.Marshal(j.Code) // strings and numbers cannot fail
	return append(in.add(int64(len(text))), text...)
}

// addUpdate adds the number of checks, the TTL of the marker or 0, and the checks.
func (in input) addUpdate(j job) input {
	var markerTTL int64
	if j.hasMarker {
		markerTTL = store.Span(store.MarkerTTL)
	}
	return in.add(int64(len(j.Checks)), markerTTL).addChecks(j)
}

func (in input) addChecks(j job) input {
	for i := range j.Checks {
		in = in.addCheck(j, &j.Checks[i])
	}
	return in
}

// addCheck adds what prepare reads in decide.lua, and then the check's receipt, the
// number of its reset, or its waits.
func (in input) addCheck(j job, c *store.Check) input {
	var extra, flags int64
	switch c.Kind {
	case store.Between:
		extra = c.Start + c.Span
	case store.Bucket:
		extra = c.Rate
	case store.Backoff:
		extra = int64(c.Waits.Len())
	}
	for bit, set := range [...]bool{c.Shadow, c.SharesKey, usesTombstone(c), j.Forecast} {
		if set {
			flags |= 1 << bit
		}
	}
	in = in.add(c.N, c.Cost, c.Span, extra, int64(c.Kind), int64(c.Action), flags, 0)
	start := len(in)
	switch r := c.Receipt; {
	case r != nil:
		age := max(time.Now().UnixMilli()-r.HostTime, 0)
		in = in.add(r.Units, r.Used, r.At, r.Mark, r.Detail, age, r.Order.Micros, r.Order.ResetEnded, r.Order.ResetBegun)
	case c.Action == store.Reset:
		in = in.add(j.reset)
	default:
		for i := range c.Waits.Len() {
			in = in.add(c.Waits.At(i))
		}
	}
	return in.setLength(start)
}
