package engine

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/refusals"
	"github.com/limiter/limiter/internal/store"
)

// A Config describes a limiter.
type Config struct {
	Backend *Backend
	Owner   uint64 // identifies a Limiter or Codes of the root; limiters with one owner share a turn in a queue
	Name    string
	Scope   string // what its keys begin with
	Rules   []Rule
	Pay     store.Action // says when it is charged: on admission, on a wrong guess, or never
	Timeout time.Duration

	FailOpen  bool
	Prefetch  bool
	Replicas  int64 // above 0 if it falls back
	CacheSize int   // above 0 if it has a refusal cache

	// OnLostRefund, if set, hears that a refund which no caller asked for has been given up.
	OnLostRefund func(ctx context.Context, subject string, began time.Time, err error)
}

// A Limiter is rules, and the store to apply them to. It never changes.
type Limiter struct {
	Config
	store    store.Store
	refusals *refusals.Cache[[]Reading] // nil if it has no cache
	share    *Limiter                   // takes its place in an outage; nil if it fails closed
}

var lastOwner atomic.Uint64

// NewOwner returns a [Config.Owner] that equals no other.
func NewOwner() uint64 { return lastOwner.Add(1) }

// NewLimiter returns a limiter on the store of its backend.
func NewLimiter(c Config) *Limiter {
	l := &Limiter{Config: c, store: &c.Backend.store}
	if c.CacheSize > 0 {
		l.refusals = refusals.New[[]Reading](c.CacheSize)
	}
	if c.FailOpen || l.fallsBack() {
		l.share = newShare(l)
	}
	return l
}

// A Request is one limiter's part in a decision or an update. It is valid, and
// the requests of one call have one Backend.
type Request struct {
	Limiter *Limiter
	Subject string // normalised; this is what rules get
	Stored  string // the subject as it is in keys, with any shard key: see store.JoinSubject
	Cost    int64
}

// SameKeys reports whether two requests are for one stored subject in one scope. They then share counters.
func (r *Request) SameKeys(other *Request) bool {
	return r.Stored == other.Stored && r.Limiter.Scope == other.Limiter.Scope
}

func (r *Request) hashTag() store.HashTag { return store.HashTagOf(r.Limiter.Scope, r.Stored) }

// ownSubject gives the request its own copy of the subject, for use after its call has
// returned. Some web frameworks reuse the bytes of a request's strings.
func (r *Request) ownSubject() {
	storedAsItIs := r.Stored == r.Subject
	r.Subject = strings.Clone(r.Subject)
	if storedAsItIs {
		r.Stored = r.Subject
	} else {
		r.Stored = strings.Clone(r.Stored)
	}
}

// costTo returns the units that the request takes from a limit.
func (r *Request) costTo(limit *Limit) int64 {
	if limit.Kind.CountsCalls() {
		return 1
	}
	return r.Cost
}
