package limiter

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/ledger"
)

// Wait is [Limiter.WaitN] with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, subject string) (Result, error) {
	return l.WaitN(ctx, subject, 1)
}

// WaitN is [Limiter.AllowN], repeated until it admits: the error is nil only on
// admission. When the wait would pass ctx's deadline, it gives up at once with
// the refusal and an error that matches [context.DeadlineExceeded].
//
// It sleeps for RetryAfter, on this host's clock. Of a limiter's waiters for
// one subject and cost, one asks Redis while the rest wait for it. It promises
// no order among them.
func (l *Limiter) WaitN(ctx context.Context, subject string, n int) (Result, error) {
	d, err := begin(ctx, ledger.Allow, []Request{l.For(subject).Cost(n)})
	var res Result
	if err == nil {
		res, err = d.wait(ctx)
	}
	err = d.finish(ctx, "wait", &res, err)
	return res, err
}

// wait decides again and again, until the answer is not a refusal.
func (d *decision) wait(ctx context.Context) (res Result, err error) {
	request := d.parts[0].Request
	room := &request.limiter.waiters
	w := &waiter{wake: make(chan struct{}, 1)}
	w.deadline, _ = ctx.Deadline()
	defer func() { room.leave(request, w, res.Remaining/request.cost) }()

	for {
		res = Result{}
		if err = d.decide(ctx, &res); err != nil || res.Allowed {
			return res, err
		}
		opens := time.Now().Add(res.RetryAfter)
		if w.misses(opens) {
			return res, fmt.Errorf("limiter: a wait of %v would pass the deadline: %w", res.RetryAfter, context.DeadlineExceeded)
		}
		var due <-chan time.Time
		if room.stay(request, w, opens) {
			due = time.After(res.RetryAfter)
		}
		select {
		case <-due:
		case <-w.wake:
		case <-ctx.Done():
			return Result{}, ctx.Err()
		}
		d.asked, d.outcomes = time.Now(), d.outcomes[:0]
	}
}

// A waitingRoom keeps waiters from stampeding. Those with the same request
// stand in one queue. Only its head watches the clock, and it wakes the others.
type waitingRoom struct {
	mu     sync.Mutex
	queues map[Request][]*waiter
}

type waiter struct {
	deadline time.Time
	wake     chan struct{}
	queued   bool
}

func (w *waiter) misses(t time.Time) bool { return !w.deadline.IsZero() && !t.Before(w.deadline) }

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// stay queues w, if it is new, and reports whether it is the head. The head
// wakes those who cannot wait until the limit opens, so that they give up.
func (r *waitingRoom) stay(request Request, w *waiter, opens time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queues == nil {
		r.queues = map[Request][]*waiter{}
	}
	if !w.queued {
		w.queued, r.queues[request] = true, append(r.queues[request], w)
	}
	queue := r.queues[request]
	if queue[0] != w {
		return false
	}
	for _, other := range queue[1:] {
		if other.misses(opens) {
			other.nudge()
		}
	}
	return true
}

// leave takes w out of its queue. A head wakes the next one and, if there is
// room for more, that many.
func (r *waitingRoom) leave(request Request, w *waiter, room int) {
	if !w.queued {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.queues[request], w)
	queue := slices.Delete(r.queues[request], i, i+1)
	if r.queues[request] = queue; len(queue) == 0 {
		delete(r.queues, request)
	} else if i == 0 {
		for _, next := range queue[:min(max(room, 1), len(queue))] {
			next.nudge()
		}
	}
}
