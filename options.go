package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// An Option configures [New] or [NewCodes], which report a bad one.
type Option func(*options) error

type options struct {
	prefix    string
	timeout   time.Duration
	normalize func(string) (string, error)
	failOpen  bool
	cacheSize int
	observe   func(context.Context, Event)
}

func collect(opts []Option) (options, error) {
	o := options{prefix: "rl", timeout: 2 * time.Second}
	for i, opt := range opts {
		if opt == nil {
			return o, fmt.Errorf("option %d is nil", i+1)
		}
		if err := opt(&o); err != nil {
			return o, err
		}
	}
	return o, nil
}

// WithPrefix sets what every key begins with: 1 to 64 ASCII letters, digits and
// "_.-:". The default is "rl".
func WithPrefix(prefix string) Option {
	return func(o *options) error {
		if o.prefix = prefix; !validName(prefix, ":") {
			return fmt.Errorf(`WithPrefix: the prefix must be %s, or ":"`, nameSyntax)
		}
		return nil
	}
}

// WithTimeout bounds each call to Redis, dialling and queueing included,
// whatever timeouts the pool has. The default is 2 seconds. A call that runs
// out of it gets [ErrUnavailable].
func WithTimeout(d time.Duration) Option {
	return func(o *options) error {
		o.timeout = d
		return checkDuration("WithTimeout: the timeout", d)
	}
}

// WithNormalizer passes every subject through f, so that all spellings of it
// share one quota. The subject must have 1 to 512 bytes before and after.
// An error from f is returned wrapped, and matches [ErrInvalid].
func WithNormalizer(f func(string) (string, error)) Option {
	return func(o *options) error {
		if o.normalize = f; f == nil {
			return errors.New("WithNormalizer: the function is nil")
		}
		return nil
	}
}

// WithFailOpen admits calls, marked Degraded, while no serving Redis can be
// reached: it refuses connections, is silent for the timeout, is loading, or is
// not a master, or the pool is closed.
//
// Nothing else opens it: not the caller's own cancellation or deadline, a
// rule's error, a broken key, a wrong password or certificate, a Redis out of
// memory, a full pool, or a flood while Redis is answering. So keep the timeout
// shorter than your callers' deadlines. Charge, Reset and Refund still return
// their errors.
func WithFailOpen() Option {
	return func(o *options) error {
		o.failOpen = true
		return nil
	}
}

// WithRefusalCache remembers the latest refusal of up to size subjects, and
// repeats it to calls of the same cost without asking Redis or the rules. A
// refusal is kept for a second at most, by this host's clock, and never beyond
// its RetryAfter, which counts down.
//
// The limiter's own Reset, Refund and Charge clear it; a change made by another
// process can go unseen for that second. Peek, [Codes], and an [AllowAll] of
// several requests always ask Redis. The cache is off by default.
func WithRefusalCache(size int) Option {
	return func(o *options) error {
		o.cacheSize = size
		return checkAmount("WithRefusalCache: size", size, maxAmount)
	}
}

// WithObserver calls f once for each operation, on the caller's goroutine, just
// before it returns. It must be quick and safe for concurrent use.
func WithObserver(f func(context.Context, Event)) Option {
	return func(o *options) error {
		if o.observe = f; f == nil {
			return errors.New("WithObserver: the function is nil")
		}
		return nil
	}
}

// An Event tells an observer of one operation. It never holds a code.
type Event struct {
	Limiter string
	// Op is "allow", "wait", "peek", "charge", "reset" or "refund" or, from
	// [Codes], "issue", "verify" or "unlock".
	Op string
	// Subject is normalised, and empty if it was unusable. It is often
	// personal data, and unbounded: keep it out of metric labels.
	Subject string
	Result  Result
	Err     error // the cause, also for a degraded result
	Elapsed time.Duration
}
