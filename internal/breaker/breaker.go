// Package breaker is the circuit breaker of one Redis server. It is a state
// machine: its owner tells it events, and asks it whether a call may go. It has
// no clock, timer or lock, and does no I/O.
//
//	state   calls that fail at once                         entered by
//	closed  none                                            Served, Rejected, ProbeAnswered
//	silent  those whose timeout the silence has outlasted   TimedOut, after enough silence
//	down    all                                             Down
//
// The last two states are called open. They hold for as long as callers keep
// probing, and a little longer.
package breaker

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// ErrOutage matches exactly the errors on which a call may fail open.
var ErrOutage = errors.New("cannot be reached")

// Outage returns an error that matches ErrOutage and the cause.
func Outage(cause error) error { return fmt.Errorf("%w: %w", ErrOutage, cause) }

// failedFast returns the error for a call that was not tried, because of an earlier outage.
func failedFast(outage error) error { return fmt.Errorf("the circuit breaker is open: %w", outage) }

var (
	errSilent   = Outage(fmt.Errorf("no reply in time: %w", os.ErrDeadlineExceeded))
	errOverload = fmt.Errorf("too many calls, too few connections or a busy process: %w", os.ErrDeadlineExceeded)
)

const (
	// OpenTTL is how long an open state holds with no probe. Only callers start probes,
	// so the first call after an idle period tries the server.
	OpenTTL = 900 * time.Millisecond
	// LongestConnect is how long a new connection may take.
	LongestConnect = 5 * time.Second
)

type state uint8

const (
	closed state = iota
	silent
	down
)

// A Breaker opens only on evidence from the network. The zero Breaker is closed.
type Breaker struct {
	state   state
	expires time.Time // of an open state
	err     error     // for the calls that an open state fails

	silence   time.Duration // since lastReply
	lastReply time.Time

	// The last rejection, and how long it took to arrive. Silence that is not
	// much longer is probably the next one on its way.
	rejection     error
	rejectionTook time.Duration

	probes probeSchedule
}

// Closed reports whether the server is taken to be there. An open state that has
// expired is not closed, although it fails no call.
func (b *Breaker) Closed() bool { return b.state == closed }

// Check returns the outage that holds for a call with the timeout, or nil.
func (b *Breaker) Check(now time.Time, timeout time.Duration) error {
	holds := b.state == down || (b.state == silent && b.silence >= timeout)
	if !holds || now.After(b.expires) {
		return nil
	}
	return b.err
}

// LastReply returns when the server was last heard from.
func (b *Breaker) LastReply() time.Time { return b.lastReply }

// Served is the event that the server has answered a batch.
func (b *Breaker) Served(now time.Time) {
	b.close()
	b.Heard(now)
	b.probes.restart()
}

// Rejected is the event that the server has rejected a connection, and so is up.
func (b *Breaker) Rejected(err error, began, now time.Time) {
	took := max(b.rejectionTook, min(now.Sub(began), LongestConnect))
	b.close()
	b.Heard(now)
	b.rejection, b.rejectionTook = err, took
}

// Down is the event that the server is not serving. It returns the error for the call that found that.
func (b *Breaker) Down(now time.Time, cause error) error {
	b.forgetRejection()
	outage := Outage(cause)
	b.state, b.err = down, failedFast(outage)
	b.KeepOpen(now)
	return outage
}

// TimedOut is the event that a call has run out of time. It returns that call's
// error. The server is to blame only if it was silent for most of the timeout.
func (b *Breaker) TimedOut(now time.Time, timeout time.Duration) error {
	if b.rejection != nil && b.silence < 2*b.rejectionTook {
		return b.rejection
	}
	if b.silence < timeout-timeout/4 {
		if err := b.Check(now, timeout); err != nil {
			return err
		}
		return errOverload
	}
	if b.state == closed || now.After(b.expires) {
		b.state, b.err = silent, failedFast(errSilent)
	}
	b.silence = max(b.silence, timeout)
	b.KeepOpen(now)
	return errSilent
}

// KeepOpen is the event that a caller still needs the open state.
func (b *Breaker) KeepOpen(now time.Time) { b.expires = now.Add(OpenTTL) }

// Silent is the event that a reply has been awaited for d longer.
func (b *Breaker) Silent(d time.Duration) { b.silence += max(d, 0) }

// Heard is the event that the server has answered, so that the silence is over.
func (b *Breaker) Heard(now time.Time) { b.silence, b.lastReply = 0, now }

// Resumed is the event that calls come again after an idle period. Silence that was counted long ago is dropped.
func (b *Breaker) Resumed(now, idleSince time.Time) {
	if now.Sub(idleSince) > OpenTTL && now.After(b.expires) {
		b.silence = 0
	}
}

func (b *Breaker) close() {
	b.state, b.err = closed, nil
	b.forgetRejection()
}

func (b *Breaker) forgetRejection() { b.rejection, b.rejectionTook = nil, 0 }
