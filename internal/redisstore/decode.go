package redisstore

import (
	"errors"
	"regexp"
	"slices"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/store"
)

// A job's answer may begin with one of these. See batch.lua and job.lua.
const (
	stale = -1
	waits = -2
)

var errMalformed = errors.New("the script's reply is malformed")

// receiptCells is the `cells` of each algorithm, which job.lua describes.
var receiptCells = [...]int{store.Sliding: 1, store.Bucket: 3, store.Slots: 1, store.Backoff: 2}

// reportWidth returns the number of cells in a job's report, without any waits.
func reportWidth(tx *store.Tx) int {
	if tx.Op == store.Update {
		return 1
	}
	width := 2 * len(tx.Checks)
	if tx.Code != nil {
		width += 2
	}
	for i := range tx.Checks {
		width += receiptCells[tx.Checks[i].Kind]
	}
	if tx.Forecast {
		width += len(tx.Checks)
	}
	return width
}

// split finds where each job's answer begins in a reply, and notes its time.
func (s *Store) split(reply *batch.Reply, jobs []job, answers []batch.Answer) error {
	cells, at := reply.Cells, 1 // after the time
	for i, j := range jobs {
		if j.isDeletion() { // it has no answer
			continue
		}
		if at >= len(cells) {
			return errMalformed
		}
		answers[i] = batch.Answer{Reply: reply, At: int32(at)}
		switch first, isNumber := cells[at].(int64); {
		case !isNumber:
			answers[i].Err = jobError(cells[at : at+1])
			at++
		case first == stale:
			at++
		case first == waits:
			at += 1 + len(j.Checks) + reportWidth(j.Tx)
		default:
			at += reportWidth(j.Tx)
		}
	}
	if at != len(cells) {
		return errMalformed
	}
	if micros, ok := cells[0].(int64); ok && micros > 0 {
		s.clock.note(micros/1000, reply.Received)
	}
	return nil
}

// brokenKey matches the script's own error for foreign data, and those of Redis.
var brokenKey = regexp.MustCompile(`WRONGTYPE (the key|Operation)|value is not an integer`)

func jobError(cells []any) error {
	r := reader{cells: cells}
	switch message := r.text(); {
	case r.failed:
		return errMalformed
	case brokenKey.MatchString(message):
		return store.ErrBroken
	default:
		return driver.ReplyError(message)
	}
}

// A reader takes cells from a reply, and notes any that is not as the script promises.
type reader struct {
	cells  []any
	at     int
	failed bool
}

// skip passes the next cell if it is the marker.
func (r *reader) skip(marker int64) bool {
	n, _ := r.cells[r.at].(int64)
	if n == marker {
		r.at++
	}
	return n == marker
}

func (r *reader) number(most int64) int64 {
	n, ok := r.cells[r.at].(int64)
	r.at++
	r.failed = r.failed || !ok || n < 0 || n > most
	return n
}

func (r *reader) text() string {
	r.at++
	switch cell := r.cells[r.at-1].(type) {
	case []byte:
		return string(cell)
	case string:
		return cell
	}
	r.failed = true
	return ""
}

// decode copies the call's answer to out, so that nothing keeps the batch's reply.
func (c *call) decode(out *store.Outcome) error {
	tx := c.Job.Tx
	r := reader{cells: c.answer.Reply.Cells}
	micros := r.number(store.Forever)
	*out = store.Outcome{Now: micros / 1000, Readings: out.Readings[:0]}
	r.at = int(c.answer.At)
	out.Stale = r.skip(stale)
	switch {
	case out.Stale:
	case tx.Op == store.Update:
		return r.updateReport()
	default:
		order := store.Order{Micros: micros, ResetEnded: c.resetEnded, ResetBegun: resets.begun.Load()}
		r.readings(tx, out, store.Receipt{At: out.Now, HostTime: c.Start.UnixMilli(), Order: order})
		r.code(tx, out)
	}
	if r.failed {
		return errMalformed
	}
	return nil
}

// updateReport returns the error that an update's report stands for, or nil.
func (r *reader) updateReport() error {
	switch report := r.number(cancelled); {
	case r.failed:
		return errMalformed
	case report == halfApplied:
		return store.ErrHalfApplied
	case report == cancelled:
		return store.ErrCrossShard
	}
	return nil
}

// readings reads a decision's report. Each receipt starts as a copy of base.
func (r *reader) readings(tx *store.Tx, out *store.Outcome, base store.Receipt) {
	out.Admitted = true
	out.Readings = slices.Grow(out.Readings, len(tx.Checks))[:len(tx.Checks)]
	clear(out.Readings)
	if r.skip(waits) {
		for i := range out.Readings {
			c, wait := &tx.Checks[i], r.number(store.Forever)
			out.Readings[i].Wait = wait
			if !c.Admits(wait) && !c.Shadow {
				out.Admitted = false
			}
		}
	}
	for i := range out.Readings {
		c, reading := &tx.Checks[i], &out.Readings[i]
		reading.Used = r.number(c.N)
		reading.Refill = r.number(store.Forever)
		if tx.Forecast {
			reading.Next = r.number(store.Forever)
		}
		receipt := base
		receipt.Units, receipt.Used = c.Cost, reading.Used
		receipt.Detail = reading.Refill // that of a fixed window
		cells := receiptCells[c.Kind]
		if cells >= 1 {
			receipt.Mark = r.number(store.Forever)
		}
		if cells >= 2 {
			receipt.Detail = r.number(store.Forever)
		}
		if cells >= 3 {
			receipt.At += r.number(store.Forever)
		}
		if out.Admitted && tx.Charged(c, reading.Wait) {
			reading.Receipt = receipt
		}
	}
}

func (r *reader) code(tx *store.Tx, out *store.Outcome) {
	switch code := &out.Code; {
	case tx.Op == store.PeekCode:
		code.TTL, code.Attempts = r.number(store.Forever), r.number(store.Forever)
	case tx.Code == nil || !out.Admitted:
	case tx.Op == store.Issue:
		code.Secret, code.Nonce = r.text(), r.text()
		r.failed = r.failed || tx.Code.Tags[code.Secret] == ""
	default:
		code.Verdict, code.Attempts = store.Verdict(r.number(int64(store.Missing))), r.number(store.Forever)
		r.failed = r.failed || code.Verdict == 0
	}
}
