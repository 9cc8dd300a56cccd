package prefetch

import (
	"context"
	"slices"
	"sync"

	"github.com/limiter/limiter/internal/store"
)

// A decision is a transaction that is paid from allotments as far as it can be.
type decision struct {
	tx     *store.Tx
	out    *store.Outcome
	claims []claim // one for each check

	// rest is what is sent in place of tx, and answer is what the store says to it.
	rest   store.Tx
	answer store.Outcome
}

// spareDecisions keeps the buffers of a decision for the next one.
var spareDecisions = sync.Pool{New: func() any { return new(decision) }}

// payAndSend takes what the allotments can pay, and sends the rest.
func (t *table) payAndSend(ctx context.Context, tx *store.Tx, out *store.Outcome, now instant) error {
	d := spareDecisions.Get().(*decision)
	d.makeClaims(t, tx, out, now)
	if slices.ContainsFunc(d.claims, claim.isSent) {
		if err := d.send(ctx, t.store.Behind); err != nil {
			return err // the store may still be reading d.rest, so d is not used again
		}
	}
	askAgain := d.mayBeRefusedWrongly()
	d.recycle()
	if askAgain {
		return t.giveBackAndAskAgain(ctx, tx, out)
	}
	return nil
}

// makeClaims starts the decision. Its outcome is an admission, unless the store says otherwise.
func (d *decision) makeClaims(t *table, tx *store.Tx, out *store.Outcome, now instant) {
	d.tx, d.out = tx, out
	count := len(tx.Checks)
	*out = store.Outcome{Admitted: true, Readings: slices.Grow(out.Readings[:0], count)[:count]}
	clear(out.Readings)
	d.claims = slices.Grow(d.claims, count)[:count]
	for i := range d.claims {
		c := &d.claims[i]
		c.check = &tx.Checks[i]
		if canHaveAllotment(c.check) {
			c.counter = t.counterOf(c.check)
			c.chooseRole(tx, &out.Readings[i], now)
		}
	}
}

// send asks the store, and completes the outcome and the claims with its answer.
func (d *decision) send(ctx context.Context, behind store.Store) (err error) {
	hasReadings := false
	defer func() {
		if !hasReadings { // also if the store panics, as the clock of a memory pool can
			d.undoClaims()
		}
	}()
	if slices.ContainsFunc(d.claims, claim.changesTransaction) {
		err = d.sendRest(ctx, behind)
	} else {
		err = behind.Apply(ctx, d.tx, d.out)
	}
	hasReadings = err == nil && !d.out.Stale
	if hasReadings {
		d.completeClaims()
	}
	return err
}

// sendRest sends the checks that no allotment has paid, with the allotments that they fetch.
func (d *decision) sendRest(ctx context.Context, behind store.Store) error {
	d.prepareRest()
	if err := behind.Apply(ctx, &d.rest, &d.answer); err != nil {
		if d.answer.Late != nil {
			d.out.Late = &store.LateReply{Readings: d.lateReadings, Due: d.answer.Late.Due}
		}
		return err
	}
	d.mergeAnswer()
	return nil
}

// lateReadings is for the outcome's Late, after an error from sendRest. It leaves only the
// call's own charges in the readings. Its allotments have ended, so they are refunded as they arrive.
func (d *decision) lateReadings() []store.Reading {
	answers := d.answer.Late.Readings()
	if len(answers) == 0 {
		return nil
	}
	readings := make([]store.Reading, len(d.claims))
	d.placeAnswers(readings, answers)
	for i := range d.claims {
		if c := &d.claims[i]; c.role == fetches {
			c.completeFetch(&readings[i], readings[i].Receipt.At)
		}
	}
	return readings
}

func (d *decision) prepareRest() {
	d.tx.Timeout.Start() // before d.rest copies it
	checks := d.rest.Checks
	for i := range d.claims {
		switch c := &d.claims[i]; {
		case c.role == fetches:
			fetch := *c.check
			fetch.Cost += c.allotment.size
			fetch.Early = 0 // the calls that the allotment pays would not sleep
			checks = append(checks, fetch)
		case c.isSent():
			checks = append(checks, *c.check)
		}
	}
	d.rest = *d.tx
	d.rest.Checks = checks
}

// mergeAnswer makes the answer the outcome, with its readings between those from allotments.
func (d *decision) mergeAnswer() {
	readings := d.out.Readings
	*d.out = d.answer
	if d.answer.Stale {
		d.out.Readings = readings[:0]
		return
	}
	d.placeAnswers(readings, d.answer.Readings)
	d.out.Readings = readings
}

// placeAnswers copies the readings of the checks that were sent to their places among all the readings.
func (d *decision) placeAnswers(readings, answers []store.Reading) {
	for i := range d.claims {
		if d.claims[i].isSent() {
			readings[i], answers = answers[0], answers[1:]
		}
	}
}

func (d *decision) completeClaims() {
	for i := range d.claims {
		switch c, r := &d.claims[i], &d.out.Readings[i]; {
		case c.role == sentAsIs:
			c.completeSent(r)
		case c.role == fetches:
			c.completeFetch(r, d.out.Now)
		case c.role == spends && !d.out.Admitted:
			c.putBack()
			r.Uncharge()
		}
	}
}

// undoClaims follows an error or a stale answer.
func (d *decision) undoClaims() {
	for i := range d.claims {
		switch c := &d.claims[i]; c.role {
		case spends:
			c.putBack()
		case fetches:
			c.dropFetch()
		}
	}
}

// mayBeRefusedWrongly reports whether a refusal may be due to this process's own allotments.
func (d *decision) mayBeRefusedWrongly() bool {
	if d.out.Admitted {
		return false
	}
	for i := range d.out.Readings {
		if d.out.Readings[i].Wait > 0 && d.claims[i].mayHaveMetAllotment() {
			return true
		}
	}
	return false
}

func (d *decision) recycle() {
	d.tx, d.out = nil, nil
	clear(d.claims)
	d.claims = d.claims[:0]
	clear(d.rest.Checks)
	d.rest.Checks = d.rest.Checks[:0]
	spareDecisions.Put(d)
}

// giveBackAndAskAgain makes a refused decision again, with no allotment on any of its
// counters. It waits for their refunds for half of its time at most. The counters are
// cooled, or each costly call that is refused could cause another fetch and refund.
func (t *table) giveBackAndAskAgain(ctx context.Context, tx *store.Tx, out *store.Outcome) error {
	refunds := endAllotments(t.countersOf(tx))
	awaitRefunds(ctx, refunds, tx.Timeout.Left()/2)
	return t.store.Behind.Apply(ctx, tx, out)
}
