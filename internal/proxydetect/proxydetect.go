// Package proxydetect finds out whether a pool leads to a sharding proxy. It is a state
// machine: its owner asks the server the question when that is due, and tells it the
// events. It has no clock, timer or lock, and does no I/O.
//
// The question is a script call with no keys, for a script that does not exist. A server
// answers NOSCRIPT. A proxy cannot choose a shard for it, and refuses it or hangs up. But so
// may a server with a passing fault, so only NOSCRIPT is final.
//
//	state      taken for a proxy  the question is due  entered by
//	unknown    no batch is sent   at once
//	suspected  yes                not yet              Refused, when unknown
//	likely     yes                at once              ScriptRan, when suspected
//	confirmed  yes                once a minute        Refused, when likely
//	settled    no                 never                NoScript
package proxydetect

import "time"

const (
	askEvery = time.Minute
	// retryAfter spaces out the questions that prove nothing, once calls can go without an answer.
	retryAfter = time.Second
)

type state uint8

const (
	unknown state = iota
	suspected
	likely
	confirmed
	settled
)

// A Detector knows what one server has answered. The zero Detector knows nothing.
type Detector struct {
	state state
	next  time.Time // of the question, when likely or confirmed
}

// Settled returns a Detector that never asks.
func Settled() Detector { return Detector{state: settled} }

// Known reports whether batches may be sent.
func (d *Detector) Known() bool { return d.state != unknown }

// Proxy reports whether the server must be taken for a proxy.
func (d *Detector) Proxy() bool { return d.state != unknown && d.state != settled }

// Due reports whether the question must go before the next batch.
func (d *Detector) Due(now time.Time) bool {
	repeats := d.state == likely || d.state == confirmed
	return d.state == unknown || (repeats && !now.Before(d.next))
}

// Asked is the event that the question is on its way.
func (d *Detector) Asked(now time.Time) { d.next = now.Add(retryAfter) }

// NoScript is the event that the question was answered as a server does.
func (d *Detector) NoScript() { d.state = settled }

// Refused is the event that a server which is serving has refused the question.
func (d *Detector) Refused(now time.Time) {
	switch d.state {
	case unknown:
		d.state = suspected
	case likely, confirmed:
		d.state = confirmed
		d.next = now.Add(askEvery)
	}
}

// ScriptRan is the event that a script call with keys has run.
func (d *Detector) ScriptRan() {
	if d.state == suspected {
		d.state = likely
		d.next = time.Time{}
	}
}
