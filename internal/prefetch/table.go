package prefetch

import (
	"sync"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A table has what is known of the counters of one pool. It takes about 1 MB.
type table struct {
	rows  [4096]row
	store *Store
	began time.Time
}

// A row has the counters with some hashes.
type row struct {
	mu         sync.Mutex
	allotments []*allotment // at most one for each counter
	refunds    []*refund    // on their way
	traffic    trafficSet
	_          [8]byte // so that a row is four whole cache lines
}

func newTable(s *Store) *table { return &table{store: s, began: time.Now()} }

// An instant is the time since the table was made. It is quicker to read than a time.Time.
type instant = time.Duration

func (t *table) now() instant { return time.Since(t.began) }

// A counter is the place of one subject's key in the table.
type counter struct {
	table *table
	row   *row
	hash  uint64
}

// canHaveAllotment reports whether the check is on a kind of counter that is prefetched.
func canHaveAllotment(c *store.Check) bool {
	rightKind := c.Kind == store.Window || c.Kind == store.Between || c.Kind == store.Bucket
	return rightKind && !c.Shadow
}

func (t *table) counterOf(c *store.Check) counter {
	hash := c.Key.Hash(c.Subject)
	return counter{t, &t.rows[hash%uint64(len(t.rows))], hash}
}

// countersOf returns the counters of a transaction that can have allotments.
func (t *table) countersOf(tx *store.Tx) (counters []counter) {
	for i := range tx.Checks {
		if c := &tx.Checks[i]; canHaveAllotment(c) {
			counters = append(counters, t.counterOf(c))
		}
	}
	return counters
}

// countCalls counts a decision in the traffic of its counters. It reports whether
// any of them is hot, or has an allotment or a refund. If not, the decision can go on
// unchanged, which keeps cold subjects almost as fast as without the option.
func (t *table) countCalls(tx *store.Tx, now instant) (needsClaims bool) {
	for i := range tx.Checks {
		check := &tx.Checks[i]
		if !canHaveAllotment(check) {
			continue
		}
		c := t.counterOf(check)
		c.row.mu.Lock()
		isHot := false
		if isCounted(tx, check) {
			isHot = c.row.traffic.count(c.hash, check, now)
		}
		needsClaims = needsClaims || isHot || c.currentAllotment() != nil || c.isBeingRefunded()
		c.row.mu.Unlock()
	}
	return needsClaims
}

// cool forgets the traffic of a transaction's counters, so that they must become hot again before the next fetch.
func (t *table) cool(tx *store.Tx) {
	for _, c := range t.countersOf(tx) {
		c.row.mu.Lock()
		c.row.traffic.forget(c.hash)
		c.row.mu.Unlock()
	}
}
