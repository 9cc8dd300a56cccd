package apitest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/memory"
)

// These benchmarks time each call of the API from one goroutine, with a small input and a large one.

// onEachStore runs a benchmark on memory and on Redis. loop times a call, and also reports Redis's CPU time for it.
func onEachStore(b *testing.B, run func(b *testing.B, pool Pool, loop func(call func(i int)))) {
	repeat := func(b *testing.B, call func(int)) {
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			call(i)
		}
	}
	b.Run("memory", func(b *testing.B) { run(b, memory.NewPool(), func(call func(int)) { repeat(b, call) }) })
	b.Run("redis", func(b *testing.B) {
		server := redistest.Start(b)
		run(b, server.Pool(), func(call func(int)) {
			before := server.CPUSeconds()
			repeat(b, call)
			b.ReportMetric((server.CPUSeconds()-before)*1e9/float64(b.N), "redis-ns/op")
		})
	})
}

// check is require.NoError, which would itself take much of a call's time.
func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func admitted(b *testing.B) func(Result, error) Result {
	return func(res Result, err error) Result {
		if !res.Allowed {
			b.Fatal("refused: ", res.Status, err)
		}
		return res
	}
}

// sixteenRules has every kind of rule that can admit all the calls of a benchmark.
func sixteenRules() Policy {
	policy := Policy{Blocklist(), Daily(1e12, shanghai), Monthly(1e12, london), Backoff(hour, 0)}
	for i := range 4 {
		span := time.Duration(i+1) * hour
		policy = append(policy, Window(1e12, span), Bucket(1, span, 100_000), Sliding(10_000, span))
	}
	return policy
}

func numbered(format string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf(format, i)
	}
	return all
}

// withEachLimiter runs a benchmark with one rule and short subjects, and with 16 rules and subjects of 512 bytes.
// The given rules take the place of the first.
func withEachLimiter(b *testing.B, given Policy, call func(b *testing.B, pool Pool, l *Limiter, subject string)) {
	for _, size := range []struct {
		name, subject string
		policy        Policy
	}{{"small", "user-%d", Policy{Window(1e12, hour)}}, {"large", "%0512d", sixteenRules()}} {
		b.Run(size.name, func(b *testing.B) {
			onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
				policy := slices.Concat(given, size.policy[len(given):])
				l, subjects := build(b, pool, "test", policy), numbered(size.subject, 1000)
				atOnce(len(subjects), func(i int) bool { return l.Charge(ctx, subjects[i], 1) == nil })
				loop(func(i int) { call(b, pool, l, subjects[i%len(subjects)]) })
			})
		})
	}
}

func BenchmarkAllow(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) { admitted(b)(l.Allow(ctx, subject)) })
}

func BenchmarkPeek(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) { admitted(b)(l.Peek(ctx, subject)) })
}

func BenchmarkUsage(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		_, err := l.Usage(ctx, subject)
		check(b, err)
	})
}

func BenchmarkWaitWithRoom(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) { admitted(b)(l.Wait(ctx, subject)) })
}

func BenchmarkCharge(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) { check(b, l.Charge(ctx, subject, 1)) })
}

func BenchmarkAllowAndReset(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		admitted(b)(l.Allow(ctx, subject))
		check(b, l.Reset(ctx, subject))
	})
}

func BenchmarkAllowAndRefund(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		check(b, admitted(b)(l.Allow(ctx, subject)).Refund(ctx))
	})
}

func BenchmarkAllowAndSettle(b *testing.B) {
	withEachLimiter(b, nil, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		check(b, admitted(b)(l.AllowN(ctx, subject, 2)).Settle(ctx, l.For(subject)))
	})
}

func BenchmarkAllowAndHold(b *testing.B) {
	withEachLimiter(b, Policy{Concurrent(10, hour)}, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		admitted(b)(l.Allow(ctx, subject)).Hold(ctx)()
	})
}

func BenchmarkBlockAndUnblock(b *testing.B) {
	withEachLimiter(b, Policy{Blocklist()}, func(b *testing.B, _ Pool, l *Limiter, subject string) {
		check(b, l.Block(ctx, subject, hour))
		check(b, l.Unblock(ctx, subject))
	})
}

// BenchmarkAllowAll has 16 limiters, which each have one rule or 16.
func BenchmarkAllowAll(b *testing.B) {
	for name, policy := range map[string]Policy{"small": {Window(1e12, hour)}, "large": sixteenRules()} {
		b.Run(name, func(b *testing.B) {
			onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
				calls := make([][]Request, 200)
				for _, name := range numbered("test%d", 16) {
					l := build(b, pool, name, policy)
					for i, subject := range numbered("user-%d", len(calls)) {
						calls[i] = append(calls[i], l.For(subject))
					}
				}
				loop(func(i int) { admitted(b)(AllowAll(ctx, calls[i%len(calls)]...)) })
			})
		})
	}
}

// BenchmarkRuleWithPlans has a rule that gives each subject one of 100 limits.
func BenchmarkRuleWithPlans(b *testing.B) {
	for name, plan := range map[string]func(n int) Limit{
		"window": func(n int) Limit { return Window(n, hour) }, "monthly": func(n int) Limit { return Monthly(n, newYork) },
	} {
		b.Run(name, func(b *testing.B) {
			onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
				subjects, plans := numbered("user-%d", 1000), map[string]Limit{}
				for i, subject := range subjects {
					plans[subject] = plan(1e9 + i%100)
				}
				l := build(b, pool, "test", Policy{ruleOf(func(subject string, _ time.Time) Limit { return plans[subject] })})
				loop(func(i int) { admitted(b)(l.Allow(ctx, subjects[i%len(subjects)])) })
			})
		})
	}
}

// BenchmarkRefundInAFullLog refunds a unit of a Sliding log of 10,000, and charges another.
func BenchmarkRefundInAFullLog(b *testing.B) {
	for name, place := range map[string]int{"oldest": 0, "middle": 5000, "newest": 9999} {
		b.Run(name, func(b *testing.B) {
			onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
				l := build(b, pool, "test", Policy{Sliding(10_000, hour)})
				var oldestFirst []Result
				for range 10_000 {
					oldestFirst = append(oldestFirst, admit(b, l.For("alice")))
				}
				fromPlace := oldestFirst[place:]
				loop(func(int) {
					check(b, fromPlace[0].Refund(ctx))
					fromPlace = append(fromPlace[1:], admitted(b)(l.Allow(ctx, "alice")))
				})
			})
		})
	}
}

// BenchmarkFlush has nothing to do, or follows 1,000 settlements, or the allotments of 1,000 hot counters.
func BenchmarkFlush(b *testing.B) {
	for name, work := range map[string]func(b *testing.B, l *Limiter, subject string){
		"idle":    nil,
		"settled": func(b *testing.B, l *Limiter, subject string) { check(b, admit(b, l.For(subject)).Refund(ctx)) },
		"prefetched": func(b *testing.B, l *Limiter, subject string) {
			for range 10 {
				admit(b, l.For(subject))
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
				l, subjects := build(b, pool, "test", Policy{Window(1e12, hour)}, WithPrefetch()), numbered("user-%d", 1000)
				var flushing time.Duration
				loop(func(int) {
					if work != nil {
						atOnce(len(subjects), func(i int) bool { work(b, l, subjects[i]); return true })
					}
					flushing += timed(func() { check(b, Flush(ctx, pool)) })
				})
				b.ReportMetric(float64(flushing)/float64(b.N), "flush-ns/op")
			})
		})
	}
}

func BenchmarkNew(b *testing.B) {
	for name, c := range map[string]struct {
		policy Policy
		opts   []Option
	}{
		"small": {Policy{Daily(10, shanghai), Cooldown(minute)}, nil}, "large": {sixteenRules(), []Option{WithFallback(3), WithPrefetch()}},
		"refusal cache of 1": {plenty, []Option{WithRefusalCache(1)}}, "refusal cache of a million": {plenty, []Option{WithRefusalCache(1e6)}},
	} {
		b.Run(name, func(b *testing.B) {
			pool := memory.NewPool()
			b.ReportAllocs()
			for b.Loop() {
				_, err := New(pool, "test", c.policy, c.opts...)
				check(b, err)
			}
		})
	}
}

// A codeCall is one call of Codes, for a target that has a live code with the digits.
type codeCall func(c *Codes, t Target, digits string) error

var codeCalls = map[string]codeCall{
	"Check": func(c *Codes, t Target, digits string) error { return c.Check(ctx, t, digits) },
	"Peek":  func(c *Codes, t Target, _ string) error { _, err := c.Peek(ctx, t); return err },
	"Usage": func(c *Codes, t Target, _ string) error { _, err := c.Usage(ctx, t.To); return err },
	"Issue": func(c *Codes, t Target, _ string) error { _, err := c.Issue(ctx, t); return err },
	"Issue and Verify": func(c *Codes, t Target, _ string) error {
		code, err := c.Issue(ctx, t)
		if err != nil {
			return err
		}
		return c.Verify(ctx, t, code.Digits())
	},
	"Verify, wrong": func(c *Codes, t Target, _ string) error {
		if err := c.Verify(ctx, t, "0000000000"); !errors.As(err, new(*WrongCodeError)) {
			return fmt.Errorf("not a wrong guess: %w", err)
		}
		return nil
	},
	"Issue, Refund and Unlock": func(c *Codes, t Target, _ string) error {
		code, err := c.Issue(ctx, t)
		return errors.Join(err, code.Refund(ctx), c.Unlock(ctx, t.To))
	},
	"Unlock":   func(c *Codes, t Target, _ string) error { return c.Unlock(ctx, t.To) },
	"Remember": func(c *Codes, t Target, _ string) error { _, err := c.Remember(t.To); return err },
	"Remember, Device and Peek": func(c *Codes, t Target, _ string) error {
		token, err := c.Remember(t.To)
		if err != nil {
			return err
		}
		_, err = c.Device(token).Peek(ctx, t)
		return err
	},
}

// BenchmarkCodes is small with one secret and as many rules as by default. Large has
// four secrets, 16 rules, long recipients, and a Purpose and a Session of 4,096 bytes.
func BenchmarkCodes(b *testing.B) {
	long := strings.Repeat("s", 4096)
	secrets := [][]byte{oldSecret, newSecret, bytes.Repeat([]byte("a"), 32), bytes.Repeat([]byte("b"), 32)}
	sixteen := sixteenRules()
	sixteen[0] = Window(1e12, minute) // in place of the Blocklist
	for _, size := range []struct {
		name   string
		cfg    CodesConfig
		target Target
	}{
		{"small", CodesConfig{Sends: Policy{Window(1e12, minute), Sliding(10_000, hour), Sliding(10_000, day)}}, Target{To: "+86135%08d", Session: "cookie"}},
		{"large", CodesConfig{Secrets: secrets, Sends: sixteen}, Target{To: "User.%0400d@Example.com", Purpose: long, Session: long}},
	} {
		for name, call := range codeCalls {
			b.Run(name+"/"+size.name, func(b *testing.B) {
				onEachStore(b, func(b *testing.B, pool Pool, loop func(func(int))) {
					cfg := size.cfg
					cfg.Length, cfg.Attempts = 10, 1e12
					cfg.Guesses = Policy{Sliding(10_000, day)}
					c := buildCodes(b, pool, cfg)
					targets, digits := make([]Target, 500), make([]string, 500)
					for i, to := range numbered(size.target.To, len(targets)) {
						targets[i] = Target{To: to, Purpose: size.target.Purpose, Session: size.target.Session}
						digits[i] = issue(b, c, targets[i]).Digits()
					}
					loop(func(i int) { check(b, call(c, targets[i%len(targets)], digits[i%len(targets)])) })
				})
			})
		}
	}
}
