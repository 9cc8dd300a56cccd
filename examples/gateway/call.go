package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"

	"github.com/limiter/limiter"
)

// A call is one HTTP request, unary RPC or stream. It reserves the most tokens
// that it may use, and gives back the rest when it ends.
type call struct {
	*tenant
	reserved, used int
	running        *sync.WaitGroup // the gateway's
}

var (
	errUnknownKey = errors.New("X-API-Key is missing or unknown")
	errMaxTokens  = errors.New("Max-Tokens must be a whole number, 1 or more")
	errAbovePlan  = errors.New("Max-Tokens is more than the plan's limit on tokens")
)

// tenantOf returns nil for an unknown key.
func (g *gateway) tenantOf(header func(name string) string) *tenant {
	return g.byKey[sha256.Sum256([]byte(header("X-API-Key")))]
}

// newCall reads the headers of an HTTP request, or the metadata of an RPC.
func (g *gateway) newCall(header func(name string) string) (*call, error) {
	t := g.tenantOf(header)
	if t == nil {
		return nil, errUnknownKey
	}
	maxTokens, err := strconv.Atoi(cmp.Or(header("Max-Tokens"), "256"))
	if err != nil || maxTokens < 1 {
		return nil, errMaxTokens
	}
	return &call{tenant: t, reserved: maxTokens, running: &g.running}, nil
}

// limits returns what the call must pass, all or nothing. The X-RateLimit
// headers describe the first.
func (c *call) limits() []limiter.Request {
	return []limiter.Request{
		c.requests.For(c.name),
		c.tokens.For(c.name).Cost(c.reserved),
		c.calls.For(c.name),
		c.global.For("all"),
	}
}

// refusalText names the limit that refused a call. It has none of its figures, since those of the global limit are private.
func refusalText(res limiter.Result) string {
	return fmt.Sprintf("Too Many Requests: refused by the %s limit (%s)", res.Limiter, res.Rule)
}

// run does the work of an admitted call, and then settles it.
func (c *call) run(ctx context.Context, res limiter.Result, work func()) {
	c.running.Add(1)
	defer c.running.Done()
	defer c.settle(ctx, res)
	work()
}

// settle replaces the reservation with the tokens that were used. If Redis is unavailable,
// the library repeats that in the background. The observer hears if it gives up.
func (c *call) settle(ctx context.Context, res limiter.Result) {
	if err := res.Settle(ctx, c.tokens.For(c.name).Cost(c.used)); err != nil {
		slog.WarnContext(ctx, "tokens are not settled yet", "tenant", c.name, "reserved", c.reserved, "used", c.used, "error", err)
	}
}

// complete stands in for a language model. It repeats the prompt in capitals,
// at one token a word, and stops when the reservation is used up.
func (c *call) complete(prompt string) string {
	words := strings.Fields(prompt)
	words = words[:min(len(words), c.reserved-c.used)]
	c.used += len(words)
	return strings.ToUpper(strings.Join(words, " "))
}

type callKey struct{}

func withCall(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

func callFrom(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }
