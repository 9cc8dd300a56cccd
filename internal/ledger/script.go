package ledger

import (
	_ "embed" // for the Lua
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/transport"
)

var (
	//go:embed prelude.lua
	preludeLua string
	//go:embed counter.lua
	counterLua string
	//go:embed sliding.lua
	slidingLua string
	//go:embed bucket.lua
	bucketLua string
	//go:embed decide.lua
	decideLua string
	//go:embed code.lua
	codeLua string
	//go:embed batch.lua
	batchLua string

	source = preludeLua + counterLua + slidingLua + bucketLua + decideLua + codeLua + batchLua
	script = &transport.Script[job]{Source: source, Hash: redis.NewScript(0, source).Hash(), Encode: encode, Split: split}
)

// The shape of a reply, as batch.lua writes it.
const (
	headerWidth  = 2
	readingWidth = 3
	stale        = int64(-1)
)

// encode appends the keys of the jobs, and the one argument that batch.lua reads.
func encode(args []any, jobs []job) []any {
	var count, size int
	for _, j := range jobs {
		for _, k := range j.plan.keys {
			count++
			size += len(k.scope) + len(j.subject(k.subject)) + len(k.suffix)
		}
	}
	args = append(args, count)
	var keys strings.Builder // one allocation holds them all
	keys.Grow(size)
	for _, j := range jobs {
		for _, k := range j.plan.keys {
			from := keys.Len()
			writeKey(&keys, k.scope, j.subject(k.subject), k.suffix)
			args = append(args, keys.String()[from:])
		}
	}

	plans, runs := make([]*plan, 0, 8), make([]byte, 0, 64)
	input := append(make([]byte, 0, len(jobs[0].plan.json)+32), "[["...)
	for len(jobs) > 0 {
		p, n := jobs[0].plan, 1
		for n < len(jobs) && jobs[n].plan == p {
			n++
		}
		jobs = jobs[n:]
		index := slices.Index(plans, p)
		if index < 0 {
			index, plans = len(plans), append(plans, p)
			input = append(append(input, p.json...), ',')
		}
		runs = append(strconv.AppendInt(runs, int64(index+1), 10), ',')
		runs = append(strconv.AppendInt(runs, int64(n), 10), ',')
	}
	input = append(input[:len(input)-1], "],["...)
	input = append(append(input, runs[:len(runs)-1]...), "]]"...)
	return append(args, input)
}

var errMalformed = errors.New("the script's reply is malformed")

// split finds where each job's answer begins.
func split(reply []any, jobs []job, answers []transport.Answer) error {
	at := headerWidth
	for i, j := range jobs {
		if at >= len(reply) {
			return errMalformed
		}
		answers[i] = transport.Answer{Reply: reply, At: at}
		switch first := reply[at].(type) {
		case []byte:
			answers[i].Err = redis.Error(first)
			if strings.Contains(string(first), "WRONGTYPE") {
				answers[i].Err = ErrBroken
			}
			at++
		case int64:
			if first == stale {
				at++
			} else {
				at += j.plan.width
			}
		default:
			return errMalformed
		}
	}
	if at != len(reply) {
		return errMalformed
	}
	return nil
}
