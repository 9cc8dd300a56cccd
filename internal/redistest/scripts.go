package redistest

import (
	_ "embed" // for the Lua
	"strings"
	"sync"

	"github.com/gomodule/redigo/redis"
)

// A rewriter changes the source of every script on its way to Redis.
type rewriter struct {
	change func(source string) string
	before func()   // if set, it is called before each script
	hashes sync.Map // the hash of a script to that of the changed script
}

// wrap makes the pool's new connections rewrite their scripts. They offer only Do.
func (r *rewriter) wrap(pool *redis.Pool) *redis.Pool {
	dial := pool.Dial
	pool.Dial = func() (redis.Conn, error) {
		conn, err := dial()
		return rewritingConn{conn, r}, err
	}
	return pool
}

// rewrite changes a script call. An unknown hash gets NOSCRIPT from Redis, and so the source follows.
func (r *rewriter) rewrite(command string, args []any) []any {
	if r.before != nil && strings.HasPrefix(command, "EVAL") {
		r.before()
	}
	switch command {
	case "EVAL":
		source := args[0].(string)
		changed := r.change(source)
		r.hashes.Store(redis.NewScript(0, source).Hash(), redis.NewScript(0, changed).Hash())
		return append([]any{changed}, args[1:]...)
	case "EVALSHA":
		hash, _ := r.hashes.Load(args[0])
		return append([]any{hash}, args[1:]...)
	}
	return args
}

type rewritingConn struct {
	redis.Conn
	rewriter *rewriter
}

func (c rewritingConn) Do(command string, args ...any) (any, error) {
	return c.Conn.Do(command, c.rewriter.rewrite(command, args)...)
}

func (c rewritingConn) Send(command string, args ...any) error {
	return c.Conn.Send(command, c.rewriter.rewrite(command, args)...)
}

//go:embed expiring.lua
var expiringLua string

// ExpiringBeforeWrites returns a pool that borrows from another. In its scripts, a key expires just
// before any write that would keep its TTL. Redis never lets that happen, but Kvrocks does.
func ExpiringBeforeWrites(pool *redis.Pool) *redis.Pool {
	r := &rewriter{change: func(source string) string { return expiringLua + source }}
	return r.wrap(&redis.Pool{Dial: func() (redis.Conn, error) { return pool.Get(), nil }})
}

//go:embed bylength.lua
var byLengthLua string

// ReturningTablesByLength returns a pool that borrows from another. It behaves as a
// server that returns a script's table by its length, past any nil.
func ReturningTablesByLength(pool *redis.Pool) *redis.Pool {
	r := &rewriter{change: func(source string) string { return strings.Replace(byLengthLua, "SCRIPT", source, 1) }}
	return r.wrap(&redis.Pool{Dial: func() (redis.Conn, error) { return pool.Get(), nil }})
}
