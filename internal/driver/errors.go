package driver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
)

// A ReplyError is an error reply from Redis.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// redacted cuts the keys and arguments that Redis quotes in a reply, since those
// hold subjects and passwords.
func (e ReplyError) redacted() string {
	text, _, _ := strings.Cut(string(e), "{")
	text, _, _ = strings.Cut(text, ", with args")
	return text
}

var (
	// ErrNoConnections is wrapped by GetContext of a pool that works only through
	// its own store or driver. It is never an outage.
	ErrNoConnections = errors.New("this pool has no redigo connections, so a wrapper around it must embed it")
	// ErrPoolFull marks a failure to get a connection because all are in use.
	ErrPoolFull = errors.New("the pool is full")
	// ErrRejected marks a mistake in the set-up, which is never an outage. Bad
	// passwords and certificates are recognised without it.
	ErrRejected = errors.New("the connection was rejected")

	errUnsent = errors.New("nothing was sent")
)

// Mark returns an error with the text of err, which also matches mark.
func Mark(err, mark error) error { return &marked{err, mark} }

type marked struct{ err, mark error }

func (m *marked) Error() string   { return m.err.Error() }
func (m *marked) Unwrap() []error { return []error{m.err, m.mark} }

// Unsent marks a failure that came before any of a command was written.
func Unsent(err error) error { return Mark(err, errUnsent) }

// A Fault is a kind of failure.
type Fault int

// After these faults the command may have run, so package batch never sends it again.
const (
	Other     Fault = iota // any other error reply, or no error
	Rejected               // a bad password, certificate or set-up
	Broken                 // the connection broke
	TimedOut               // a clock ran out, which alone says nothing about the server
	ShardDown              // a proxy could not reach the key's shard
)

// After these faults the command certainly did not run.
const (
	PoolFull     Fault = iota + ShardDown + 1
	DialTimedOut       // as TimedOut
	NoScript
	KeyDenied // the ACL denies one of the declared keys
	CrossSlot
	Redirected    // MOVED or ASK
	Migrating     // TRYAGAIN
	NotServing    // the connection was refused, or the server says that it cannot serve
	Demoted       // NotServing, and it will stay so on this connection
	WritesRefused // the server answers, but takes no writes: MISCONF or NOREPLICAS
)

// The patterns for error replies. Some replies quote a user's name, so a pattern
// is either the start of the reply or a phrase with spaces. Redis 6.2 puts text
// of its own before an error that was raised inside a script.
var (
	password   = regexp.MustCompile(`^(NOAUTH|WRONGPASS|ERR (AUTH|Client sent AUTH|invalid password|Protocol error: unauthenticated))`)
	permission = regexp.MustCompile(`^NOPERM|ACL failure|The user executing the script`)
	replies    = []struct {
		fault   Fault
		pattern *regexp.Regexp
	}{
		{NoScript, regexp.MustCompile(`^(ERR )?NOSCRIPT`)}, // Kvrocks before 2.9 has the ERR
		{KeyDenied, regexp.MustCompile(`^NOPERM .* to access `)},
		{Redirected, regexp.MustCompile(`^(MOVED|ASK)\b`)},
		{Migrating, regexp.MustCompile(`^TRYAGAIN`)},
		{CrossSlot, regexp.MustCompile(`^CROSSSLOT|same slot`)},
		{NotServing, regexp.MustCompile(`^(LOADING|CLUSTERDOWN|BUSY|ERR max number of clients)\b`)},
		{NotServing, regexp.MustCompile(`^ERR max concurrent connections exceeded`)}, // Upstash
		{Demoted, regexp.MustCompile(`^(MASTERDOWN|READONLY)\b|READONLY You can't write`)},
		{WritesRefused, regexp.MustCompile(`(^|: -?)(MISCONF|NOREPLICAS) `)},
		{Rejected, password},
		{Rejected, regexp.MustCompile(`^DENIED`)},
		// twemproxy gives the C library's text for the error. The last two are Envoy's.
		{ShardDown, regexp.MustCompile(`^(ERR )?(Connection (refused|reset by peer)|(Connection|Operation) timed out|Broken pipe|` +
			`No route to host|Host is down|Network is unreachable|unknown|no upstream host|upstream failure)$`)},
	}
)

// Most errors of crypto/tls have no exported type.
var tlsFailure = regexp.MustCompile(`(?m)(^|: )(tls|x509): `)

// FaultOf classifies an error of a Node or a Conn.
func FaultOf(err error) Fault {
	if err == nil {
		return Other
	}
	if reply := ReplyError(""); errors.As(err, &reply) {
		return reply.fault()
	}
	timedOut := isTimeout(err)
	unsent := errors.Is(err, errUnsent)
	switch {
	case errors.Is(err, ErrRejected), errors.Is(err, ErrNoConnections), tlsFailure.MatchString(err.Error()):
		return Rejected
	case errors.Is(err, os.ErrPermission), errors.Is(err, syscall.EMFILE): // these come from this host, not the network
		return Rejected
	case errors.Is(err, ErrPoolFull):
		return PoolFull
	case unsent && timedOut:
		return DialTimedOut
	case unsent:
		return NotServing
	case timedOut:
		return TimedOut
	}
	return Broken
}

// refusedWhole matches the other error replies that come before any write: a denied
// script call, and a full memory, which Redis checks only at a script's first write.
var refusedWhole = regexp.MustCompile(`^DENIED|^NOPERM .* to run the 'eval(sha)?' command|(^|: -?)OOM command not allowed`)

// DidNotRun reports whether a command that failed with err certainly changed nothing.
func DidNotRun(err error) bool {
	switch FaultOf(err) {
	case Broken, TimedOut, ShardDown:
		return false
	case Other, Rejected:
		var reply ReplyError
		errors.As(err, &reply)
		text := reply.redacted()
		return errors.Is(err, errUnsent) || password.MatchString(text) || refusedWhole.MatchString(text)
	}
	return true
}

func (e ReplyError) fault() Fault {
	for _, r := range replies {
		if r.pattern.MatchString(e.redacted()) {
			return r.fault
		}
	}
	return Other
}

func isTimeout(err error) bool {
	var timer interface{ Timeout() bool }
	if errors.As(err, &timer) && timer.Timeout() {
		return true
	}
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// IsRejection reports whether the error of a dial or a probe is a mistake in the
// set-up, such as a wrong password, as opposed to an outage or a delay.
func IsRejection(err error) bool {
	fault := FaultOf(err)
	return err != nil && (fault == Rejected || fault == Other)
}

// HungUp reports whether the other side closed a connection that it had
// accepted. A server that rejects a client may do that with no readable reason.
func HungUp(err error) bool {
	if errors.Is(err, io.EOF) {
		return true
	}
	var op *net.OpError
	return errors.As(err, &op) && !op.Timeout() && (op.Op == "read" || op.Op == "write")
}

// PingError returns the error of a PING, or nil if it still shows that Redis is
// serving, as when the user may not run PING, or a snapshot has failed.
func PingError(err error) error {
	switch FaultOf(err) {
	case Other, ShardDown, WritesRefused:
		return nil
	}
	return err
}

// Explain returns err as an importer should see it. It names the cause of a
// rejection, and quotes no subject or password.
func (d *Driver) Explain(err error) error {
	var reply ReplyError
	if !errors.As(err, &reply) {
		if strings.Contains(err.Error(), "remote error: tls: ") {
			return fmt.Errorf("the server rejected the TLS connection, so check the client certificate: %w", err)
		}
		return err
	}
	text := reply.redacted()
	if text != string(reply) {
		err = ReplyError(text)
	}
	if d.ClientError != nil {
		err = Mark(err, d.ClientError(ReplyError(text)))
	}
	switch {
	case password.MatchString(text):
		return fmt.Errorf("the password is missing or wrong: %w", err)
	case permission.MatchString(text):
		return fmt.Errorf("the user lacks an ACL permission: %w", err)
	}
	return err
}
