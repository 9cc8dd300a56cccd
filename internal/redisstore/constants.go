package redisstore

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// constants has the Go constants that the Lua uses. It writes one as Group.Name, and
// the script gets the number in its place, so Redis has nothing to look up.
var constants = map[string]int64{
	"Op.Allow":        int64(store.Allow),
	"Op.Peek":         int64(store.Peek),
	"Op.Update":       int64(store.Update),
	"Op.Issue":        int64(store.Issue),
	"Op.Verify":       int64(store.Verify),
	"Op.PeekCode":     int64(store.PeekCode),
	"Op.ShortWindows": shortWindows,
	"Op.ShortBucket":  shortBucket,

	"Kind.Between": int64(store.Between),
	"Kind.Sliding": int64(store.Sliding),
	"Kind.Bucket":  int64(store.Bucket),
	"Kind.Slots":   int64(store.Slots),
	"Kind.Backoff": int64(store.Backoff),

	"Action.PayOnAdmission":  int64(store.PayOnAdmission),
	"Action.PayOnWrongGuess": int64(store.PayOnWrongGuess),
	"Action.Charge":          int64(store.Charge),
	"Action.Reset":           int64(store.Reset),
	"Action.Extend":          int64(store.Extend),
	"Action.Refund":          int64(store.Refund),
	"Action.Renew":           int64(store.Renew),

	"Flag.Shadow":       flagShadow,
	"Flag.SharesKey":    flagSharesKey,
	"Flag.HasTombstone": flagHasTombstone,
	"Flag.Forecast":     flagForecast,

	"Verdict.Right":   int64(store.Right),
	"Verdict.Wrong":   int64(store.Wrong),
	"Verdict.Missing": int64(store.Missing),

	"Answer.Stale":       stale,
	"Answer.Waits":       waits,
	"Marker.HalfApplied": halfApplied,

	"Cells.Sliding": int64(receiptCells[store.Sliding]),
	"Cells.Bucket":  int64(receiptCells[store.Bucket]),
	"Cells.Slots":   int64(receiptCells[store.Slots]),
	"Cells.Backoff": int64(receiptCells[store.Backoff]),

	"Size.Header": headerSize,
	"Size.Record": recordSize,

	"Max.Amount": bounds.MaxAmount,
	"Max.Logged": bounds.MaxLogged,
	"Max.Refill": bounds.MaxRefill.Milliseconds(),
}

// unknownConstant matches what is left of a name that is not in constants. No field in the Lua has a capital first.
var unknownConstant = regexp.MustCompile(`\.[A-Z]\w*`)

// withConstants returns Lua with the value of each constant in the place of its name.
func withConstants(code string) string {
	var pairs []string
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(constants))) { // Op.PeekCode before Op.Peek
		pairs = append(pairs, name, literal(constants[name]))
	}
	code = strings.NewReplacer(pairs...).Replace(code)
	if name := unknownConstant.FindString(code); name != "" {
		panic("redisstore: the Lua has an unknown constant, " + name) // at start-up, so every test would show it
	}
	return code
}

func literal(value int64) string {
	if value < 0 {
		return fmt.Sprintf("(%d)", value) // after a minus, it would start a comment
	}
	return strconv.FormatInt(value, 10)
}
