package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// An era is the time between two waits for unfinished work.
type era int64

// unfinishedWork counts deliveries and late replies by the era in which they began. So a
// wait covers all the attempts of earlier work, and is not held up by calls that follow it.
type unfinishedWork struct {
	current atomic.Int64 // the era

	mu       sync.Mutex
	counts   map[era]int
	eraEnded chan struct{} // if somebody waits, it is closed when a count reaches 0
}

func (w *unfinishedWork) now() era { return era(w.current.Load()) }

func (w *unfinishedWork) add(e era) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.counts == nil {
		w.counts = map[era]int{}
	}
	w.counts[e]++
}

func (w *unfinishedWork) done(e era) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[e]--
	if w.counts[e] > 0 {
		return
	}
	delete(w.counts, e)
	if w.eraEnded != nil {
		close(w.eraEnded)
		w.eraEnded = nil
	}
}

// begin counts some work of the current era as unfinished, until done is called.
func (w *unfinishedWork) begin() (done func()) {
	e := w.now()
	w.add(e)
	return func() { w.done(e) }
}

// start runs f on a goroutine of its own, as unfinished work.
func (w *unfinishedWork) start(f func()) {
	done := w.begin()
	go func() {
		defer done()
		f()
	}()
}

// startUntil is start for work that may hang. It counts as unfinished only until due.
func (w *unfinishedWork) startUntil(due time.Time, f func()) {
	done := sync.OnceFunc(w.begin())
	timer := time.AfterFunc(time.Until(due), done)
	go func() {
		defer done()
		defer timer.Stop()
		f()
	}()
}

// wait starts a new era, and returns when the work of the earlier ones is done, or ctx has ended.
func (w *unfinishedWork) wait(ctx context.Context) error {
	next := era(w.current.Add(1))
	for {
		changed := w.watchBefore(next)
		if changed == nil {
			return nil
		}
		if err := await(ctx, changed); err != nil {
			return err
		}
	}
}

// watchBefore returns nil if no work is left from before an era. Otherwise it returns a
// channel that is closed when that may have changed.
func (w *unfinishedWork) watchBefore(next era) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	for e := range w.counts {
		if e >= next {
			continue
		}
		if w.eraEnded == nil {
			w.eraEnded = make(chan struct{})
		}
		return w.eraEnded
	}
	return nil
}
