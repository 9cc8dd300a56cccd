package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gomodule/redigo/redis"
)

var (
	// ErrUnreachable marks a failure to reach a serving Redis, as opposed to
	// an error that Redis answered with or a backlog in this process.
	ErrUnreachable = errors.New("cannot be reached")
	// ErrCrossSlot says that the job did not run because the call's keys were
	// on several shards. The client is sharded from then on.
	ErrCrossSlot = errors.New("keys are on several shards")

	errSilent  = fmt.Errorf("no reply in time: %w", os.ErrDeadlineExceeded)
	errBacklog = fmt.Errorf("too many calls or too few connections: %w", os.ErrDeadlineExceeded)
)

func cannotReach(cause error) error { return fmt.Errorf("%w: %w", ErrUnreachable, cause) }

// unsent wraps a failure that came before anything was written.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// A fault is a kind of error. Those from noScript on prove the job did not run.
type fault int

const (
	other fault = iota
	unreachable
	noScript
	crossSlot
	redirected
	migrating
	notServing
	demoted // not serving, and it never will on this connection
)

func classify(err error) fault {
	if errors.Is(err, ErrUnreachable) {
		return unreachable
	}
	var reply redis.Error
	if !errors.As(err, &reply) {
		// A bad certificate, like a wrong password, is a mistake and not an outage.
		if errors.As(err, new(unsent)) && !errors.As(err, new(*tls.CertificateVerificationError)) {
			return notServing
		}
		return other
	}
	text := string(reply)
	switch word, _, _ := strings.Cut(text, " "); {
	case word == "NOSCRIPT":
		return noScript
	case word == "CROSSSLOT", strings.Contains(text, "same slot"):
		return crossSlot
	case word == "MOVED", word == "ASK":
		return redirected
	case word == "TRYAGAIN":
		return migrating
	case word == "LOADING", word == "CLUSTERDOWN", word == "BUSY", strings.HasPrefix(text, "ERR max number of clients"):
		return notServing
	// Redis 6.2 wraps an error raised in a script, so READONLY may not come first.
	case word == "MASTERDOWN", strings.Contains(text, "READONLY"):
		return demoted
	}
	return other
}

func isReply(err error) bool { return err != nil && errors.As(err, new(redis.Error)) }

// redact cuts from an error reply the keys and arguments that Redis quotes in
// it, which hold subjects and passwords.
func redact(err error) error {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return err
	}
	text, _, _ := strings.Cut(string(reply), "{")
	text, _, _ = strings.Cut(text, ", with args")
	if text == string(reply) {
		return err
	}
	return redis.Error(text)
}
