package transport

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"
)

const (
	// inFlight calls keep Redis busy with one batch while the other is read
	// and refilled. More would only make the batches smaller.
	inFlight = 2
	// maxWeight holds Redis for about a millisecond.
	maxWeight = 192
	// With fewer than shortQueue calls waiting, a lane pauses to let more come.
	shortQueue = 64
	// maxStuck bounds the goroutines lost to a Dial or Do that ignores deadlines.
	maxStuck = 32
	// minWait keeps callers who are about to leave from costing a connection.
	minWait = 100 * time.Millisecond
)

// A lane is a goroutine that carries batches until the queue is empty.
type lane[J Job] struct {
	// Guarded by the line's mutex.
	since      time.Time  // when it began its present wait
	calls      []*call[J] // on the wire
	resting    bool       // between two batches
	crowded    bool       // waiting for a full pool
	writtenOff bool
}

// launch starts a lane if there is work and room for one. It needs l.mu.
func (l *line[J]) launch(now time.Time) {
	resting := func(lane *lane[J]) bool { return lane.resting }
	if len(l.queue) > 0 && l.active < inFlight && len(l.lanes) < maxStuck && !slices.ContainsFunc(l.lanes, resting) {
		go l.run(l.open(now))
	}
}

// open adds a lane. It needs l.mu.
func (l *line[J]) open(now time.Time) *lane[J] {
	lane := &lane[J]{since: now}
	l.lanes = append(l.lanes, lane)
	l.active++
	return lane
}

// retire removes a lane, and has another take over the queue. It needs l.mu.
func (l *line[J]) retire(own *lane[J], now time.Time) {
	l.writeOff(own)
	l.lanes = slices.DeleteFunc(l.lanes, func(lane *lane[J]) bool { return lane == own })
	l.launch(now)
}

// writeOff frees the place of a lane that may never return. It needs l.mu.
func (l *line[J]) writeOff(lane *lane[J]) {
	if !lane.writtenOff {
		lane.writtenOff = true
		l.active--
	}
}

// starved reports whether only a full pool holds the line up. It needs l.mu.
func (l *line[J]) starved() bool {
	return len(l.lanes) > 0 && !slices.ContainsFunc(l.lanes, func(lane *lane[J]) bool { return !lane.crowded })
}

// patience returns how long to wait on the network for callers who want an
// answer until then.
func (l *line[J]) patience(now, wanted time.Time) time.Time {
	return now.Add(max(min(wanted.Sub(now), l.client.timeout), minWait))
}

func (l *line[J]) run(lane *lane[J]) {
	for {
		pool := l.pool()
		deadline, check, ok := l.next(lane, pool)
		if !ok {
			return
		}
		// The connection comes first and the batch second, so that whoever
		// gives up during a dial is not sent.
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		if conn, err := connect(ctx, pool, check); err == nil {
			l.carry(ctx, lane, pool, conn)
		} else if pause := l.missed(lane, err, deadline); pause > 0 {
			time.Sleep(pause)
		}
		cancel()
	}
}

// next says how to get the next connection, or retires the lane.
func (l *line[J]) next(own *lane[J], pool Pool) (deadline time.Time, check, ok bool) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	own.resting = false
	for len(l.queue) > 0 && l.queue[0].gone() {
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	if len(l.queue) == 0 || own.writtenOff {
		l.retire(own, now)
		return deadline, false, false
	}
	own.since, own.crowded = now, full(pool)
	if len(l.queue) > maxWeight {
		l.launch(now)
	}
	check = l.doubt || now.Sub(l.heard) > quiet && !checksHealth(pool)
	return l.patience(now, l.wanted), check, true
}

// missed handles a failure to get a connection, and returns a pause.
func (l *line[J]) missed(own *lane[J], err error, deadline time.Time) time.Duration {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case errors.Is(err, redis.ErrPoolExhausted):
		l.heard = now
		return time.Millisecond
	case own.writtenOff:
	case !now.Before(deadline):
		l.expire(now)
	case slices.ContainsFunc(l.lanes, func(lane *lane[J]) bool { return lane.calls != nil && !lane.writtenOff }):
		return 4 * resendPause // the lane that has a connection serves the queue
	default:
		l.failQueue(unsent{redact(err)})
	}
	return 0
}

// take moves calls from the queue to the lane, and appends them to the empty slice.
func (l *line[J]) take(lane *lane[J], calls []*call[J]) (_ []*call[J], deadline time.Time) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if lane.crowded {
		lane.crowded, l.heard = false, now
	}
	flooded := len(l.queue) > maxWeight
	var wanted time.Time
	var taken, weight int
	for _, c := range l.queue {
		if weight += c.job.Weight(); weight > maxWeight && len(calls) > 0 {
			break
		}
		taken++
		switch {
		case c.gone():
			continue
		case flooded && c.deadline.Sub(now) < 2*l.roundTrip && now.Sub(l.heard) < l.roundTrip:
			// It would be charged, and time out before the answer came.
			c.finish(Answer{Err: errBacklog}, false)
			continue
		case c.leaves.IsZero():
			wanted = now.Add(l.client.timeout)
		case c.leaves.After(wanted):
			wanted = c.leaves
		}
		calls = append(calls, c)
	}
	l.queue = slices.Delete(l.queue, 0, taken)
	if len(calls) > 0 {
		lane.since, lane.calls = now, calls
	}
	return calls, l.patience(now, wanted)
}

// carry sends the next batch on conn.
func (l *line[J]) carry(ctx context.Context, lane *lane[J], pool Pool, conn redis.Conn) {
	b := l.client.newBatch()
	calls, deadline := l.take(lane, b.calls)
	if len(calls) == 0 {
		_ = conn.Close()
		return
	}
	b.calls = calls
	if rests := l.exchange(ctx, lane, pool, conn, b, deadline); rests {
		runtime.Gosched() // those just answered may ask again, and fill the next batch
	}
}

// exchange sends a batch, closes conn and answers the callers. It reports
// whether the queue is short.
func (l *line[J]) exchange(ctx context.Context, lane *lane[J], pool Pool, conn redis.Conn, b *batch[J], deadline time.Time) (rests bool) {
	calls := b.calls
	answers, err := l.client.send(conn, deadline, b)
	serving, replica := err == nil, false
	for i := range answers {
		if answers[i].Err != nil {
			answers[i].Err = redact(answers[i].Err)
			fault := classify(answers[i].Err)
			serving, replica = serving && fault < notServing, replica || fault == demoted
		}
	}
	if replica { // it would pass every health check
		spoil(conn)
	}
	_ = conn.Close()
	if replica {
		dropIdle(ctx, pool)
	}

	now := time.Now()
	l.mu.Lock()
	roundTrip := now.Sub(lane.since)
	switch {
	case serving:
		l.heard, l.roundTrip, l.doubt = now, roundTrip, false
		l.outage.end()
	case err != nil && !now.Before(deadline):
		l.expire(now)
		// A caller whose own deadline is due gets that error. Any other that
		// still waits came as the batch left, and nothing else would answer it.
		calls = slices.DeleteFunc(calls, func(c *call[J]) bool { return !c.leaves.IsZero() })
	case err != nil:
		l.doubt = true
	}
	rests = len(l.queue) < shortQueue
	lane.calls, lane.resting = nil, rests
	l.mu.Unlock()

	for i, c := range calls {
		if err != nil {
			c.finish(Answer{Err: cannotReach(err)}, true)
			continue
		}
		if r := answers[i].Reply; r != nil && r.RoundTrip == 0 {
			r.RoundTrip = max(roundTrip, 1)
		}
		c.finish(answers[i], true)
	}
	if err == nil { // a connection that failed may still be reading the arguments
		l.client.recycle(b)
	}
	return rests
}
