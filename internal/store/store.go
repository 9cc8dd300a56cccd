// Package store is the contract between deciding and storing. Package engine
// turns rules into a transaction, and a Store applies it: redisstore on Redis,
// and memstore in memory. Package storetest is the suite that both pass.
//
// Times are Unix milliseconds by the store's clock, and spans are milliseconds.
//
// Its tests are in internal/storetest, the suite of every store, and in internal/apitest.
package store

import (
	"context"
	"slices"
	"time"
)

// A Store keeps counters and codes. It is safe for concurrent use.
type Store interface {
	// Apply applies tx atomically and at most once, and fills in out. After an
	// error the store may still be reading tx, so do not change or reuse it. It
	// may also have applied tx, so only an update with a [Marker] is safe to repeat.
	Apply(ctx context.Context, tx *Tx, out *Outcome) error
	// Sharded reports whether a transaction must keep to one [HashTag].
	Sharded() bool
}

// An Op is what a transaction does.
type Op uint8

const (
	// Allow charges the checks if every enforced one admits.
	Allow Op = iota + 1
	// Peek answers as Allow would, and writes nothing.
	Peek
	// Update applies the Action of each check. It never refuses, and has no readings.
	Update
	// Issue is Allow, and on admission stores the code or renews a recent one.
	Issue
	// Verify is Allow, and on admission compares the code. A right code is deleted.
	Verify
	// Compare is Verify, except that a right code stays as it was.
	Compare
	// PeekCode is Peek, and also reads the code.
	PeekCode
)

// Peeks reports whether the operation writes nothing.
func (op Op) Peeks() bool { return op == Peek || op == PeekCode }

// An Action says how a check changes its counter.
type Action uint8

// A decision uses the first three actions, and an Update the others.
const (
	PayNever Action = iota
	PayOnAdmission
	PayOnWrongGuess
	Charge // adds the cost, even beyond the limit
	Reset  // deletes the counter; no earlier receipt credits the next one
	Extend // makes a cooldown or block last for at least its span from now
	Refund // gives back Cost units of the receipt's charge
	Renew  // gives the receipt's slot a new lease
)

// A Tx is a transaction: checks, and perhaps a code, that succeed or fail together.
type Tx struct {
	Op     Op
	Checks []Check
	Code   *Code
	Marker *Marker // of an Update that may be repeated
	// Unless the store's clock is in [From, To), nothing is done and the outcome is Stale.
	From, To int64
	// Forecast asks for Reading.Next.
	Forecast bool
	// Owner identifies the Limiter or Codes, so that those can take turns.
	Owner uint64
	// Timeout is the call's. Silence that lasts for most of its length is an outage.
	Timeout Timeout
}

// A Marker makes an update idempotent: of all the transactions that carry it, at most one
// is applied. Each must have returned before the next is sent, and none may follow a success.
//
// A store whose errors mean that nothing was applied can ignore it.
type Marker struct {
	// Scope and Subject say on which shard it is kept.
	Scope, Subject string

	// The rest belongs to the store.
	Key  Key
	Keep bool // an attempt may still arrive, so the key must stay until it expires
}

// MarkerTTL is how long a store remembers a Marker. Stop repeating well before that.
const MarkerTTL = 2 * time.Hour

// Forever is beyond any time. A Tx from -Forever to Forever is never stale.
const Forever = 1 << 53

// Duration converts a span.
func Duration(span int64) time.Duration { return time.Duration(span) * time.Millisecond }

// Span converts d, and rounds it up.
func Span(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// A Check applies one limit to one subject.
type Check struct {
	*Limit
	Subject string // as from JoinSubject, like every subject that a store gets
	Cost    int64
	Receipt *Receipt // for Refund and Renew
	Action  Action
	// Early lets a Bucket admit a call that would have to wait for no more than this. The
	// cost is charged as debt, and the reading keeps that wait, for which the caller must sleep.
	Early uint8
	// SharesKey says that another check on the same counter pays for both. See Tx.Link.
	SharesKey bool
	// Prefetch lets package prefetch pay a decision's check from an allotment. Other stores ignore it.
	Prefetch bool
	// Request is for the caller, to match checks to its requests. Stores ignore it.
	Request uint8
}

// Admits reports whether the check admits a call that has the wait.
func (c *Check) Admits(wait int64) bool { return wait <= int64(c.Early) }

// SameKey reports whether two checks are on one counter.
func (c *Check) SameKey(other *Check) bool { return c.Key == other.Key && c.Subject == other.Subject }

// Link finds the checks that share a counter. The widest of them pays, because
// it admits whenever another does. Token buckets on one counter refill at the
// lowest of their rates, and slots on one counter get the longest lease. None is prefetched.
func (tx *Tx) Link() {
	for i := 1; i < len(tx.Checks); i++ {
		for k := range i {
			early, late := &tx.Checks[k], &tx.Checks[i]
			if !early.SameKey(late) {
				continue
			}
			early.Prefetch, late.Prefetch = false, false
			if late.N > early.N {
				early.SharesKey = true
			} else {
				late.SharesKey = true
			}
			if early.Rate != late.Rate || early.Span != late.Span {
				rate := min(early.Rate, late.Rate)
				span := max(early.Span, late.Span)
				early.Limit = early.with(rate, span)
				late.Limit = late.with(rate, span)
			}
		}
	}
}

// with returns a copy of the limit with another rate and span.
func (l Limit) with(rate, span int64) *Limit {
	l.Rate, l.Span = rate, span
	return &l
}

// HasSharedKey reports whether Link has found checks that share a counter.
func (tx *Tx) HasSharedKey() bool {
	return slices.ContainsFunc(tx.Checks, func(c Check) bool { return c.SharesKey })
}

// A Code is the part of a verification code that a store may see.
type Code struct {
	Key     *Key   `json:"-"`
	Subject string `json:"-"`
	// Tags holds the tag of the digits under each secret, by the secret's name.
	Tags map[string]string `json:"tags"`
	// For Issue, the code to store unless an earlier one can be resent.
	Secret   string `json:"secret,omitempty"`
	Nonce    string `json:"nonce,omitempty"`
	TTL      int64  `json:"ttl,omitempty"`
	Attempts int64  `json:"attempts,omitempty"`
}

// An Outcome is a store's answer.
type Outcome struct {
	Now      int64
	Stale    bool
	Admitted bool      // no enforced check refuses
	Readings []Reading // one for each check of a decision
	Code     CodeState
	// Late may be set after an error from Allow, if the answer can still come.
	Late *LateReply
}

// A LateReply is the answer to a decision whose caller has had an error.
type LateReply struct {
	// Readings waits for the answer, and returns its readings, or nil. Call it at most once.
	Readings func() []Reading
	// Due is when the answer is no longer expected. It may still come after that.
	Due time.Time
}

// A Reading is the state of a check's counter, after any charge.
type Reading struct {
	// Wait is above zero if the check refuses, or admits early. Where no wait would help, it is the span.
	Wait   int64
	Used   int64 // at most N
	Refill int64 // the time until Used next falls
	Next   int64 // with Tx.Forecast, the time until the cost fits once more
	// Receipt is zero unless this check was charged.
	Receipt Receipt
}

// A Receipt lets an algorithm tell its own charge from later ones. Only the
// store that made it can read it.
type Receipt struct {
	Units int64 // what was charged
	Used  int64 // the units in use afterwards
	At    int64
	// Mark and Detail depend on the algorithm: see the top of its Lua file.
	Mark, Detail int64
	// HostTime is this host's clock at the charge.
	HostTime int64
	// Order tells the resets that came before the charge from those that came after it.
	Order Order
}

// An Order is the place of a charge among resets.
type Order struct {
	Micros int64 // At, in microseconds
	// The process numbers its resets. These are the highest number that had ended when the
	// charge was sent, and the highest that had begun when it was answered.
	ResetEnded, ResetBegun int64
}

// Charged reports whether the check paid, given that the transaction was admitted.
func (tx *Tx) Charged(c *Check, wait int64) bool {
	return c.Admits(wait) && c.Action == PayOnAdmission && !c.SharesKey && !tx.Op.Peeks()
}

// Uncharge takes the transaction's charges out of the readings, and returns the
// checks that refund them. The readings are then exact, unless tx.HasSharedKey.
func (tx *Tx) Uncharge(out *Outcome) (refunds []Check) {
	for i := range out.Readings {
		r := &out.Readings[i]
		r.KeepEarlyCharge()
		receipt := r.Receipt
		if receipt.Units == 0 {
			continue
		}
		refund := tx.Checks[i]
		refund.Action = Refund
		refund.Receipt = &receipt
		refunds = append(refunds, refund)
		r.Uncharge()
	}
	return refunds
}

// Uncharge takes the check's own charge out of the reading.
func (r *Reading) Uncharge() {
	r.Used = max(r.Used-r.Receipt.Units, 0)
	r.Receipt = Receipt{}
	if r.Used == 0 {
		r.Refill = 0
	}
}

// KeepEarlyCharge drops the receipt of a check that admitted early, so that it is not refunded.
// Later calls may have been charged behind it, and a refund would let two of them go together.
func (r *Reading) KeepEarlyCharge() {
	if r.Wait > 0 {
		r.Receipt = Receipt{}
	}
}

// PostponeCharge makes the receipt of a bucket that admitted early that of a charge
// at the end of its wait, when the bucket had just enough room.
func (r *Reading) PostponeCharge(bucket *Shape) {
	r.Receipt.At += r.Wait
	r.Receipt.Detail = 0
	if bucket.Span%bucket.Rate != 0 { // the wait was rounded up, and a refund must not credit that
		r.Receipt.At--
	}
}

// CountDown makes the reading older by a span.
func (r *Reading) CountDown(span int64) {
	r.Wait = max(r.Wait-span, 0)
	r.Refill = max(r.Refill-span, 0)
}

// A CodeState is what became of a transaction's code.
type CodeState struct {
	Secret, Nonce string  // from Issue: the code that is stored now
	Verdict       Verdict // from Verify and Compare
	Attempts      int64   // left after a wrong guess, or from PeekCode
	TTL           int64   // from PeekCode
}

// A Verdict is what became of a guess.
type Verdict int64

// The verdicts.
const (
	Right Verdict = iota + 1
	Wrong
	Missing
)
