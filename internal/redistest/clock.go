package redistest

import (
	_ "embed" // for the Lua
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"
)

//go:embed clock.lua
var clockLua string

const advanceLua = `
local now = redis.call('INCRBY', 'clock:now', ARGV[1])
for _, key in ipairs(redis.call('ZRANGEBYSCORE', 'clock:ends', '-inf', string.format('%d', now))) do
  redis.call('ZREM', 'clock:ends', key)
  if redis.call('PTTL', key) >= 0 then
    redis.call('DEL', key)
  end
end`

// A Frozen is a real server whose scripts see a clock that stands still, so
// that timelines run on Redis's own Lua and commands with no sleeping. Its
// bookkeeping is in keys that begin with "clock:".
type Frozen struct {
	pool    *redis.Pool
	server  *Server
	scripts rewriter
}

// Freeze returns the server with its clock at t.
func (s *Server) Freeze(t time.Time) *Frozen {
	s.Do("SET", "clock:now", t.UnixMilli())
	f := &Frozen{server: s}
	f.scripts.change = withClock
	f.pool = f.newPool()
	return f
}

func (f *Frozen) newPool() *redis.Pool { return f.scripts.wrap(f.server.Pool()) }

// FreezeBehind makes the scripts of a pool, which leads to a proxy, see the clocks of its
// shards. Each of them must be Frozen.
func FreezeBehind(pool *redis.Pool) *redis.Pool { return (&rewriter{change: withClock}).wrap(pool) }

func withClock(source string) string { return clockLua + source }

// Follow returns a pool whose scripts see the given clock, such as that of a
// synctest bubble. The clock must not go back.
func (s *Server) Follow(now func() time.Time) *redis.Pool {
	var mu sync.Mutex
	last := now().Truncate(time.Millisecond)
	f := s.Freeze(last)
	f.scripts.before = func() {
		mu.Lock()
		defer mu.Unlock()
		if d := now().Sub(last).Truncate(time.Millisecond); d > 0 {
			f.Advance(d)
			last = last.Add(d)
		}
	}
	return f.pool
}

// Restart deletes every key and sets the clock to t. It closes the pool and
// returns a new one, so that limiters remember nothing either.
func (f *Frozen) Restart(t time.Time) *redis.Pool {
	_ = f.pool.Close()
	f.pool = f.newPool()
	f.eval("redis.call('FLUSHALL') redis.call('SET', 'clock:now', ARGV[1])", t.UnixMilli())
	return f.pool
}

// Pool returns the pool whose scripts see the clock. Its connections offer only Do.
func (f *Frozen) Pool() *redis.Pool { return f.pool }

// Advance moves the clock, and deletes the keys that expire by then.
// A negative d steps the clock back.
func (f *Frozen) Advance(d time.Duration) { f.eval(advanceLua, d.Milliseconds()) }

// eval runs a script that does not get the clock.
func (f *Frozen) eval(script string, arg int64) {
	conn := f.pool.Get()
	defer conn.Close()
	_, err := conn.Do("eval", script, 0, arg) // rewrite passes over lower case
	require.NoError(f.server.t, err)
}
