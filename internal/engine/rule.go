package engine

import (
	"context"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A Rule says which limit applies to a subject. It is safe for concurrent use.
type Rule interface {
	// Ask returns the limit at the clock's time, or nil if there is no limit.
	Ask(ctx context.Context, subject string, clock *Clock) (*Limit, error)
}

// A Limit is a rule's answer. It never changes.
type Limit struct {
	store.Limit
	Source Source
	whole  *Limit // the limit that this one is a share of, or nil
}

// A Source is a kind of rule. It says how the answer can depend on the time.
type Source uint8

const (
	// Constant gives the same limit at any time.
	Constant Source = iota
	// Calendar gives the same amount in each day or month.
	Calendar
	// Custom is the importer's code, which can give anything.
	Custom
)

// A Clock is the time that the rules of one transaction get. It is this host's,
// until the store's clock turns out to be outside a Between.
type Clock struct {
	now       time.Time
	fromStore bool
}

// Now returns the time. It reads this host's clock once, and only if a rule needs it.
func (c *Clock) Now() time.Time {
	if c.now.IsZero() {
		c.now = time.Now()
	}
	return c.now
}
