package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/hooks"
	"github.com/limiter/limiter/internal/otp"
)

// An Option configures [New] or [NewCodes], which report a bad one.
type Option func(*options) error

type options struct {
	prefix    string
	timeout   time.Duration
	normalize []func(string) (string, error)
	hash      func(name, subject string) string
	shardKey  func(subject string) string
	failOpen  bool
	replicas  int64 // of WithFallback
	cacheSize int
	prefetch  bool
	observe   func(context.Context, Event)
	// fixedCodes checks the codes of each WithFixedCodes. Functions keep them from being printed.
	fixedCodes []func(o *options, length int) (fixedList, error)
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
	if o.failOpen && o.replicas > 0 {
		return o, errors.New("WithFailOpen and WithFallback exclude each other; choose one")
	}
	return o, nil
}

func init() {
	hooks.Options = func(opts any) (string, time.Duration, error) {
		o, err := collect(opts.([]Option))
		return o.prefix, o.timeout, err
	}
}

// WithPrefix sets what every key begins with: 1 to 64 ASCII letters, digits and
// "_.-:". The default is "rl".
func WithPrefix(prefix string) Option {
	return func(o *options) error {
		o.prefix = prefix
		if !bounds.IsPrefix(prefix) {
			return fmt.Errorf(`WithPrefix: the prefix must be %s, or ":"`, bounds.NameSyntax)
		}
		return nil
	}
}

// WithTimeout bounds the time that a call waits for Redis, whatever timeouts the
// pool has. That includes dialling, queueing and all its round trips. The default
// is 2 seconds. A call that times out gets [ErrUnavailable].
//
// Each attempt of [WaitAll] has a timeout of its own. An [AllowAll] that goes on
// after one shard's outage gets a quarter more time for the other shards.
func WithTimeout(d time.Duration) Option {
	return func(o *options) error {
		o.timeout = d
		return bounds.CheckDuration("WithTimeout: the timeout", d)
	}
}

// WithNormalizer passes every subject through f, so that all spellings of it
// share one quota. The subject must have 1 to 512 bytes before and after.
// An error from f is returned wrapped, and matches [ErrInvalid].
// Several normalizers are applied in the order given. For [Codes], they take
// the place of the default that [Target] describes.
func WithNormalizer(f func(string) (string, error)) Option {
	return func(o *options) error {
		o.normalize = append(o.normalize, f)
		if f == nil {
			return errors.New("WithNormalizer: the function is nil")
		}
		return nil
	}
}

// WithHashedSubjects puts a keyed hash of the normalised subject in keys, so that
// Redis holds no phone number or IP address. Rules, observers and [Code] still get
// the subject. It covers only the limiter or [Codes] that it is given to.
//
// The secret is random, 32 bytes or more, and the same on every instance. Do not
// rotate it: turning the option on, or changing the secret, starts every counter
// from zero and ends live codes and blocks. Device tokens stay good.
func WithHashedSubjects(secret []byte) Option {
	hash := otp.SubjectHasher(secret)
	size := len(secret)
	return func(o *options) error {
		o.hash = hash
		if size < bounds.MinSecret {
			return fmt.Errorf("WithHashedSubjects: the secret must have at least %d bytes, not %d", bounds.MinSecret, size)
		}
		return nil
	}
}

// WithShardKey keeps the keys of several subjects on one shard of a Cluster, a Ring
// or a proxy. f gets the normalised subject, and returns its shard key, such as its
// tenant. An [AllowAll] whose requests have one shard key and one prefix is then one
// atomic script, and so is its [Result.Settle] or [Result.Refund].
//
// A shard key is part of a key's name. So turning the option on, or giving a subject
// another shard key, starts its counters from zero, and ends its codes and blocks.
// An empty shard key is the same as none, and one over 512 bytes is [ErrInvalid].
// [WithHashedSubjects] hashes it too. f must be quick and safe for concurrent use.
//
// One shard key is one node's load. docs/deploying.md says how to choose them.
func WithShardKey(f func(subject string) string) Option {
	return func(o *options) error {
		o.shardKey = f
		if f == nil {
			return errors.New("WithShardKey: the function is nil")
		}
		return nil
	}
}

// WithFailOpen admits calls, marked Degraded, during an outage. An outage needs
// evidence from the network that Redis is not serving, such as refused connections
// or silence. Any other failure, such as a wrong password or overload, still returns
// its error, and so do Usage and every update, such as Charge or Settle.
// docs/operations.md lists the faults.
//
// Set [WithTimeout] below your request deadline. If the context expires first,
// the call returns the context's error and does not fail open.
func WithFailOpen() Option {
	return func(o *options) error {
		o.failOpen = true
		return nil
	}
}

// WithFallback decides in this process's memory wherever [WithFailOpen] would
// admit. Each amount, a [Bucket]'s rate and burst included, is divided by the
// number of replicas of your service and rounded up. So every replica admits at
// least one call, and each has its own [Cooldown].
//
// Such results are Degraded, have the divided amount as their Limit, and may refuse.
// Refunds go where the charge went. No count or block is copied to or from Redis.
// docs/operations.md has the rest.
func WithFallback(replicas int) Option {
	return func(o *options) error {
		o.replicas = int64(replicas)
		return bounds.CheckAmount("WithFallback: replicas", replicas, bounds.MaxAmount)
	}
}

// WithRefusalCache remembers the latest refusal of up to size subjects, and
// repeats it to calls of the same cost without asking Redis or the rules. A
// refusal is kept for a second at most, by this host's clock, and never beyond
// its RetryAfter, which counts down.
//
// Any change made through the limiter clears the subject's entry, except the renewal
// of a slot. A change made by another limiter or process can go unseen for that second.
// Peek, Usage, [Codes], and an [AllowAll] of several requests always ask Redis. A Degraded
// refusal, or one for a [Concurrent] slot, is never kept. The cache is off by default.
func WithRefusalCache(size int) Option {
	return func(o *options) error {
		o.cacheSize = size
		return bounds.CheckAmount("WithRefusalCache: size", size, bounds.MaxAmount)
	}
}

// WithPrefetch serves hot subjects from this process's memory. When a counter is hot,
// a call that goes to Redis anyway is also charged an allotment of units. Later calls
// are paid from it with no round trip, for up to a second, and what is left is refunded.
// Call [Flush] at shutdown. It has nothing to tune, and is only for [New].
//
// It covers [Window], [Between], [Daily], [Monthly] and [Bucket], from an amount or
// burst of 128. It gains nothing on cold subjects, or on refusals.
//
// It is not exact. Near the limit, a call can be refused while another process holds
// unspent units, and a Bucket can admit a little too much. docs/prefetching.md has
// the bounds.
func WithPrefetch() Option {
	return func(o *options) error {
		o.prefetch = true
		return nil
	}
}

// WithObserver calls f once for each operation, on the caller's goroutine, just
// before it returns. A later Refund or Settle that sends nothing is left out, and so are
// the pool's own repeats. The function must be quick and safe for concurrent use.
// Several observers are called in the order given.
//
// It is also called when [Result.Hold] fails, and with [ErrNever] when the pool gives an
// update up. Those calls may come on another goroutine, where a panic in f ends the process.
func WithObserver(f func(context.Context, Event)) Option {
	return func(o *options) error {
		if f == nil {
			return errors.New("WithObserver: the function is nil")
		}
		o.observe = inOrder(o.observe, f)
		return nil
	}
}
