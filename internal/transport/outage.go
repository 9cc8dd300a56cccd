package transport

import (
	"context"
	"time"
)

const (
	// probeLimit ends a probe that hangs, so that the next can find Redis
	// within a second of its return.
	probeLimit = 500 * time.Millisecond
	// Every patientProbe-th probe lingers for the whole timeout, beside those
	// that follow it, in case Redis is there but further away than probeLimit.
	patientProbe = 8
	// The first eagerProbes follow each other at once, and the rest after probePause.
	eagerProbes = 3
	probePause  = 100 * time.Millisecond
	// probeGrace is how long the caller who starts a probe waits for it.
	probeGrace = 10 * time.Millisecond
	// trust is how long Redis counts as down without a new probe. Only callers
	// start probes, and one who comes after a lull must not get old news.
	trust = 900 * time.Millisecond
)

// An outage is a line's knowledge that its server is down.
type outage struct {
	cause     error // nil while the server is up
	until     time.Time
	probes    int // since a batch was last served
	probing   int
	nextProbe time.Time
}

func (o *outage) end() { o.cause, o.probes, o.nextProbe = nil, 0, time.Time{} }

// report begins an outage, and returns the error for its callers.
func (l *line[J]) report(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trip(time.Now(), cause)
	return cannotReach(cause)
}

// trip begins an outage. It needs l.mu.
func (l *line[J]) trip(now time.Time, cause error) {
	l.outage.cause, l.outage.until, l.doubt = cannotReach(cause), now.Add(trust), true
	l.failQueue(l.outage.cause)
	for _, lane := range l.lanes {
		l.writeOff(lane)
	}
}

// gate returns the cause of a known outage, and starts a probe if one is due.
// It needs l.mu, which it lets go while it waits for that probe.
func (l *line[J]) gate(ctx context.Context, now time.Time) error {
	o := &l.outage
	if o.cause == nil || now.After(o.until) {
		return nil
	}
	if now.Before(o.nextProbe) || o.probing >= maxStuck {
		return o.cause
	}
	o.probes++
	o.probing++
	limit := probeLimit
	if o.probes%patientProbe == 0 {
		limit = max(limit, l.client.timeout)
	}
	o.nextProbe, o.until = now.Add(probeLimit), now.Add(trust)
	done := make(chan struct{})
	go l.probe(o.probes, now.Add(min(limit, max(l.client.timeout, minWait))), done)

	l.mu.Unlock()
	await(ctx, done, probeGrace)
	l.mu.Lock()
	return o.cause
}

// probe looks for Redis on a new connection: idle ones may lead nowhere.
func (l *line[J]) probe(number int, deadline time.Time, done chan<- struct{}) {
	defer close(done)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	pool := l.pool()
	dropIdle(ctx, pool)
	conn, err := connect(ctx, pool, true)
	if err == nil {
		_ = conn.Close()
	}

	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &l.outage
	o.probing--
	if err == nil || classify(unsent{err}) == other {
		o.cause = nil
	}
	if number != o.probes {
		return
	}
	o.nextProbe = now
	if number > eagerProbes {
		o.nextProbe = now.Add(probePause)
	}
}
