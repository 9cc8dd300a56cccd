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
	Name    string
	Scope   string // what its keys begin with
	Rules   []Rule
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
	id       uint64
	store    store.Store
	pay      store.Action               // says when it is charged: on admission, on a wrong guess, or never
	refusals *refusals.Cache[[]Reading] // nil if it has no cache
	share    *Limiter                   // takes its place in an outage; nil if it fails closed
}

var limiterIDs atomic.Uint64

// NewLimiter returns a limiter that is charged on admission.
func NewLimiter(c Config) *Limiter {
	l := &Limiter{Config: c, id: limiterIDs.Add(1), store: &c.Backend.store, pay: store.PayOnAdmission}
	if c.CacheSize > 0 {
		l.refusals = refusals.New[[]Reading](c.CacheSize)
	}
	if c.FailOpen || l.fallsBack() {
		l.share = newShare(l)
	}
	return l
}

// ForCodes returns a limiter for one policy of verification codes, which is
// charged as pay says. In a store's queue, it counts as the same limiter as l.
// It has no refusal cache, and it fails closed.
func (l *Limiter) ForCodes(rules []Rule, pay store.Action) *Limiter {
	config := Config{Backend: l.Backend, Name: l.Name, Scope: l.Scope, Rules: rules, Timeout: l.Timeout}
	return &Limiter{Config: config, id: l.id, store: l.store, pay: pay}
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
