package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// HasSlots reports whether the admission took any Concurrent slot.
func (a *Admission) HasSlots() bool { return a.renewals != nil }

// addLease notes a slot of the admission.
func (a *Admission) addLease(lease time.Duration) {
	if a.renewals == nil {
		a.renewals = &renewals{lease: lease, began: time.Now()}
	}
	a.renewals.lease = min(a.renewals.lease, lease)
}

// Hold renews the slots of an admission that HasSlots, until release is called or ctx
// ends. The last release frees them. A renewal or release that fails is repeated.
// Hold calls report with that failure and the time at which it began, and again if
// a release is given up. report may call release.
func (a *Admission) Hold(ctx context.Context, report LossFunc) (release func()) {
	h := &hold{admission: a, ctx: ctx, report: report, ended: make(chan struct{})}
	a.renewals.join(h)
	return func() {
		h.release()
		<-h.ended // another call may be releasing
	}
}

// A hold is one call of Hold.
type hold struct {
	admission *Admission
	ctx       context.Context
	report    LossFunc
	released  atomic.Bool
	ended     chan struct{}
}

func isSlots(kind store.Kind) bool { return kind == store.Slots }

func (h *hold) renew() {
	a := h.admission
	if !a.renewals.begin() {
		return
	}
	began := time.Now()
	within := timeoutOf(a.requests)
	// A renewal makes no room, so it leaves the refusal cache alone.
	err := send(context.WithoutCancel(h.ctx), &within, a.changes(store.Renew, isSlots))
	if err == nil {
		a.renewals.succeeded()
		return
	}
	if isRepeat := a.renewals.failed(); !isRepeat {
		h.report(began, err)
	}
}

func (h *hold) release() {
	if h.released.Swap(true) {
		return
	}
	a := h.admission
	began := time.Now()
	within := timeoutOf(a.requests)
	within.Start() // before leave, which may wait for a renewal
	var err error
	if last := a.renewals.leave(h); last {
		ctx := context.WithoutCancel(h.ctx)
		_, err = newDelivery(ctx, within.limiter, a.changes(store.Refund, isSlots), h.report).try(ctx, &within)
	}
	close(h.ended)
	if err != nil {
		h.report(began, err)
	}
}
