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
	ErrPoolFull = MarkNotRun(errors.New("the pool is full"))
	// ErrClosed marks the error of a pool or client that has been closed.
	ErrClosed = errors.New("the pool is closed")
	// ErrRejected marks a mistake in the set-up, which is never an outage. Bad
	// passwords and certificates are recognised without it.
	ErrRejected = errors.New("the connection was rejected")

	errNotRun = errors.New("the command did not run")
)

// Mark returns an error with the text of err, which also matches mark.
func Mark(err, mark error) error { return &marked{err, mark} }

type marked struct{ err, mark error }

func (m *marked) Error() string   { return m.err.Error() }
func (m *marked) Unwrap() []error { return []error{m.err, m.mark} }

// MarkNotRun marks a failure that came before any of a command was written.
func MarkNotRun(err error) error { return Mark(err, errNotRun) }

// NotRun reports whether a command that failed with err certainly changed nothing. That
// needs proof: the mark of [MarkNotRun], or a reply that says so in the table below.
func NotRun(err error) bool {
	var reply ReplyError
	return errors.Is(err, errNotRun) || (errors.As(err, &reply) && reply.meaning().notRun)
}

// A Fault is a kind of failure. It says what may help, and [NotRun] says whether a resend is safe.
type Fault int

// The faults.
const (
	Other         Fault = iota // any other error reply, or no error
	Rejected                   // a bad password, certificate or set-up
	Broken                     // the connection broke
	TimedOut                   // a clock ran out, which alone says nothing about the server
	DialTimedOut               // the same, before anything was sent
	ShardDown                  // a proxy could not reach the key's shard
	PoolFull                   // every connection is in use
	NoScript                   // the server does not have the script
	KeyDenied                  // the ACL denies one of the declared keys
	CrossSlot                  // the keys are on several shards
	Redirected                 // MOVED or ASK
	Migrating                  // TRYAGAIN
	NotServing                 // the connection was refused, or the server says that it cannot serve
	Demoted                    // NotServing, and it will stay so on this connection
	WritesRefused              // the server answers, but takes no writes: MISCONF or NOREPLICAS
)

// A meaning is what the error replies that match a pattern say.
type meaning struct {
	fault   Fault
	notRun  bool
	pattern *regexp.Regexp
}

const notRun, mayHaveRun = true, false

// Some replies quote a user's name, so a pattern is either the start of the reply or a phrase
// with spaces. Redis 6.2 puts text of its own before an error that was raised inside a script.
var (
	password   = regexp.MustCompile(`^(NOAUTH|WRONGPASS|ERR (AUTH|Client sent AUTH|invalid password|Protocol error: unauthenticated))`)
	permission = regexp.MustCompile(`^NOPERM|ACL failure|The user executing the script`)
	meanings   = []meaning{
		{NoScript, notRun, regexp.MustCompile(`^(ERR )?NOSCRIPT`)}, // Kvrocks before 2.9 has the ERR
		{KeyDenied, notRun, regexp.MustCompile(`^NOPERM .* to access `)},
		{Redirected, notRun, regexp.MustCompile(`^(MOVED|ASK)\b`)},
		{Migrating, notRun, regexp.MustCompile(`^TRYAGAIN`)},
		{CrossSlot, notRun, regexp.MustCompile(`^CROSSSLOT|same slot`)},
		{NotServing, notRun, regexp.MustCompile(`^(LOADING|CLUSTERDOWN|BUSY|ERR max number of clients)\b`)},
		{NotServing, notRun, regexp.MustCompile(`^ERR max concurrent connections exceeded`)}, // Upstash
		{Demoted, notRun, regexp.MustCompile(`^(MASTERDOWN|READONLY)\b|READONLY You can't write`)},
		{WritesRefused, notRun, regexp.MustCompile(`(^|: -?)(MISCONF|NOREPLICAS) `)},
		{Rejected, notRun, password},
		{Rejected, notRun, regexp.MustCompile(`^DENIED`)},
		{Other, notRun, regexp.MustCompile(`^NOPERM .* to run the 'eval(sha)?' command`)},
		{Other, notRun, regexp.MustCompile(`(^|: -?)OOM command not allowed`)}, // Redis checks its memory only at a script's first write
		// twemproxy gives the C library's text for the error, and "Invalid argument" for a shard's LOADING, BUSY or OOM.
		{ShardDown, mayHaveRun, regexp.MustCompile(`^(ERR )?(Connection (refused|reset by peer)|(Connection|Operation) timed out|Broken pipe|` +
			`No route to host|Host is down|Network is unreachable|Invalid argument|unknown)$`)},
		{ShardDown, mayHaveRun, regexp.MustCompile(`^(ERR )?(no upstream host|upstream failure)$`)},                     // Envoy
		{ShardDown, mayHaveRun, regexp.MustCompile(`^ERR handle (request|response), `)},                                 // Codis
		{ShardDown, mayHaveRun, regexp.MustCompile(`^ERR (no server (connection )?avaliable|server connection close)`)}, // Predixy, in its own spelling
	}
)

func (e ReplyError) meaning() meaning {
	for _, m := range meanings {
		if m.pattern.MatchString(e.redacted()) {
			return m
		}
	}
	return meaning{fault: Other, notRun: mayHaveRun}
}

// Most errors of crypto/tls have no exported type.
var tlsFailure = regexp.MustCompile(`(?m)(^|: )(tls|x509): `)

// FaultOf classifies an error of a Node or a Conn.
func FaultOf(err error) Fault {
	if err == nil {
		return Other
	}
	if reply := ReplyError(""); errors.As(err, &reply) {
		return reply.meaning().fault
	}
	timedOut := isTimeout(err)
	switch {
	case errors.Is(err, ErrRejected), errors.Is(err, ErrNoConnections), tlsFailure.MatchString(err.Error()):
		return Rejected
	case errors.Is(err, os.ErrPermission), errors.Is(err, syscall.EMFILE): // these come from this host, not the network
		return Rejected
	case errors.Is(err, ErrPoolFull):
		return PoolFull
	case NotRun(err) && timedOut:
		return DialTimedOut
	case NotRun(err):
		return NotServing
	case timedOut:
		return TimedOut
	}
	return Broken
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
