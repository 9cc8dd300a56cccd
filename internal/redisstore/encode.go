package redisstore

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// encode appends the key count, the keys and the arguments that batch.lua reads.
func encode(args []any, jobs []job) []any {
	if !slices.ContainsFunc(jobs, job.isDeletion) {
		return append(appendKeys(args, jobs), inputOf(jobs))
	}
	var others, deletions []job
	markers := 0
	for _, j := range jobs {
		if j.isDeletion() {
			deletions = append(deletions, j)
			markers += len(j.Checks)
		} else {
			others = append(others, j)
		}
	}
	return append(appendKeys(args, slices.Concat(others, deletions)), inputOf(others), markers)
}

// encodeForProxy is encode, with the jobs' tagKey before the keys, and a word that says so after the input.
func encodeForProxy(args []any, jobs []job) []any {
	countAt := len(args)
	args = encode(args, jobs)
	count := args[countAt].(int)
	inputAt := countAt + count + 1
	args = slices.Insert(args, inputAt+1, "proxy")
	args[countAt] = count + 1
	return slices.Insert(args, countAt+1, any(tagKey(jobs[0].mainKey().hashTag())))
}

// appendKeys appends the key count and the keys.
func appendKeys(args []any, jobs []job) []any {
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
	return args
}

func inputOf(jobs []job) []byte {
	in := make(input, 0, 192).add(seed(jobs))
	for len(jobs) > 0 {
		n := 1
		for n < len(jobs) && sameRun(jobs[0], jobs[n]) {
			n++
		}
		in = in.addRun(jobs[:n])
		jobs = jobs[n:]
	}
	return in
}

// seed returns the random number that marks are made from. Fixed windows have no
// marks, and Lua saves a copy of an argument that it has seen before.
func seed(jobs []job) int64 {
	if len(jobs) == 1 && opOf(jobs[0].Tx) == shortWindows {
		return 0
	}
	return rand.Int64N(1 << 52)
}

// sameRun reports whether two jobs differ only in their keys and, if they are updates, in
// their records. They may come from different limiters.
func sameRun(a, b job) bool {
	if a.Code != nil {
		return false
	}
	sameTimes := a.From == b.From && a.To == b.To && a.deadline == b.deadline
	sameWork := a.Op == b.Op && a.Forecast == b.Forecast
	sameMarker := a.hasMarker == b.hasMarker && a.markerValue == b.markerValue
	if !sameTimes || !sameWork || !sameMarker || len(a.Checks) != len(b.Checks) {
		return false
	}
	for i := range a.Checks {
		if !sameCheck(a, b, i) {
			return false
		}
	}
	return true
}

// sameCheck is sameRun for check i of each job.
func sameCheck(a, b job, i int) bool {
	x, y := &a.Checks[i], &b.Checks[i]
	sameShape := x.Limit == y.Limit || x.Shape == y.Shape // comparing the pointers is quicker
	if !sameShape || x.SharesKey != y.SharesKey {
		return false
	}
	if a.Op == store.Update {
		return a.declaresTombstone(x) == b.declaresTombstone(y)
	}
	return x.Cost == y.Cost && x.Action == y.Action && x.Early == y.Early
}

// These operations are Allow for a job that may take a short path.
const (
	shortWindows = -1
	shortBucket  = -2
)

// opOf returns the job's operation in Lua. It lists what each short path handles,
// so that anything else goes to job.lua.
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

// headerSize is the bytes that addRun writes before the checks.
const headerSize = 7 * 8

// addRun adds jobs for which sameRun holds.
func (in input) addRun(run []job) input {
	j := run[0]
	in = in.add(opOf(j.Tx), int64(j.keyCount()), int64(len(run)), j.From, j.To, j.deadline, 0)
	start := len(in)
	if j.Op == store.Update {
		return in.addUpdates(run).setLength(start)
	}
	return in.addDecision(j).setLength(start)
}

func (in input) addDecision(j job) input {
	in = in.addChecks(j)
	if j.Code == nil {
		return in
	}
	text, _ := json.Marshal(j.Code) // strings and numbers cannot fail
	return append(in.add(int64(len(text))), text...)
}

// addUpdates adds what update.lua reads.
func (in input) addUpdates(run []job) input {
	var markerTTL int64
	if run[0].hasMarker {
		markerTTL = store.Span(store.MarkerTTL)
	}
	in = in.add(int64(len(run[0].Checks)), markerTTL, int64(run[0].markerValue)).addChecks(run[0])
	now := time.Now().UnixMilli()
	for _, j := range run {
		for i := range j.Checks {
			in = in.addRecord(j, &j.Checks[i], now)
		}
	}
	return in
}

// recordSize is the bytes that addRecord writes.
const recordSize = 11 * 8

func (in input) addRecord(j job, c *store.Check, now int64) input {
	in = in.add(c.Cost, int64(c.Action))
	r := c.Receipt
	if r == nil {
		return in.add(0, 0, 0, 0, 0, 0).add(j.reset, 0, 0)
	}
	age := max(now-r.HostTime, 0)
	return in.add(r.Units, r.Used, r.At, r.Mark, r.Detail, age).add(r.Order.Micros, r.Order.ResetEnded, r.Order.ResetBegun)
}

func (in input) addChecks(j job) input {
	for i := range j.Checks {
		in = in.addCheck(j, &j.Checks[i])
	}
	return in
}

// addCheck adds what prepare reads in job.lua, and then the check's waits, or how early it admits.
func (in input) addCheck(j job, c *store.Check) input {
	var extra int64
	switch c.Kind {
	case store.Between:
		extra = c.Start + c.Span
	case store.Bucket:
		extra = c.Rate
	case store.Backoff:
		extra = int64(c.Waits.Len())
	}
	in = in.add(c.N, c.Cost, c.Span, extra, int64(c.Kind), int64(c.Action), j.flagsOf(c), 0)
	start := len(in)
	for i := range c.Waits.Len() {
		in = in.add(c.Waits.At(i))
	}
	if c.Early > 0 {
		in = in.add(int64(c.Early))
	}
	return in.setLength(start)
}

// A check's flags are a sum of these.
const (
	flagShadow = 1 << iota
	flagSharesKey
	flagHasTombstone
	flagForecast
)

func (j job) flagsOf(c *store.Check) (flags int64) {
	if c.Shadow {
		flags |= flagShadow
	}
	if c.SharesKey {
		flags |= flagSharesKey
	}
	if j.declaresTombstone(c) {
		flags |= flagHasTombstone
	}
	if j.Forecast {
		flags |= flagForecast
	}
	return flags
}
