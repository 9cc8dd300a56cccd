package apitest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// spoilers returns ways to make a reply of n cells malformed.
func spoilers(n int) map[string]func(cells []any) any {
	ways := map[string]func([]any) any{
		"nil":            func([]any) any { return nil },
		"a status":       func([]any) any { return "OK" },
		"a number":       func([]any) any { return int64(1) },
		"no cells":       func([]any) any { return []any{} },
		"a cell too few": func(cells []any) any { return cells[:n-1] },
		"an extra cell":  func(cells []any) any { return append(cells, int64(0)) },
	}
	for i := range n {
		for _, cell := range []any{[]byte("1.0"), nil, []any{int64(1)}, int64(-7)} {
			ways[fmt.Sprintf("cell %d is %#v", i, cell)] = func(cells []any) any { cells[i] = cell; return cells }
		}
	}
	return ways
}

func TestAMalformedReplyIsAnErrorAndNeverFailsOpen(t *testing.T) {
	var spoil func([]any) any
	pool := &tap{Pool: redistest.Start(t).Pool(), around: func(_ []any, run func() (any, error)) (any, error) {
		cells, err := redis.Values(run())
		if err != nil {
			return nil, err
		}
		return spoil(cells), nil
	}}
	roomy := Policy{Window(1e6, hour), Bucket(1, hour, 1000), Sliding(1000, hour), Concurrent(1000, hour), Backoff(hour, 0)}
	open := build(t, pool, "open", roomy, WithFailOpen())
	spent := build(t, pool, "spent", Policy{Bucket(1, hour, 1)}, WithFallback(1))
	c := buildCodes(t, pool, CodesConfig{Attempts: 1000, Sends: noSendLimit, Guesses: plenty})
	spoil = func(cells []any) any { return cells }
	allow(t, spent, "alice")
	code := issue(t, c, login)

	for name, call := range map[string]func() error{
		"an admission": func() error { _, err := open.Allow(ctx, "alice"); return err },
		"a refusal":    func() error { _, err := spent.Allow(ctx, "alice"); return err },
		"a charge":     func() error { return open.Charge(ctx, "bob", 1) },
		"an issue":     func() error { _, err := c.Issue(ctx, Target{To: "bob"}); return err },
		"a peek":       func() error { _, err := c.Peek(ctx, login); return err },
		"a guess":      func() error { return c.Verify(ctx, login, wrong(code)) },
	} {
		var width int
		spoil = func(cells []any) any { width = len(cells); return cells }
		require.NotErrorIs(t, call(), ErrUnavailable, name)
		for how, way := range spoilers(width) {
			spoil = way
			if err := call(); name != "an issue" || !strings.HasPrefix(how, fmt.Sprintf("cell %d is []byte", width-1)) { // the nonce is any text
				assert.ErrorIs(t, err, ErrUnavailable, "%s: %s", name, how)
			}
		}
	}
}
