package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

var (
	soakLength = flag.Duration("soak", 4*time.Second, "how long each soak lasts on each client")
	soakSeed   = flag.Uint64("soak.seed", 1, "chooses the soak's faults")
)

// checkNoGoroutineIsLeft fails a test that leaves a goroutine. A dial may outlive its pool for a while.
func checkNoGoroutineIsLeft(t *testing.T) {
	others := goleak.IgnoreCurrent()
	t.Cleanup(func() { eventually(t, "no goroutine is left", func() bool { return goleak.Find(others) == nil }) })
}

// Limiters with different timeouts share a pool through random faults, while
// some callers leave early. None of the faults loses data.
func TestASoakLeaksNothingChargesNothingTwiceAndAdmitsNoMoreThanTheLimit(t *testing.T) {
	withEachClient(t, func(t *testing.T, c client) {
		checkNoGoroutineIsLeft(t)
		server := redistest.Start(t)
		dead := redistest.Start(t)
		dead.Kill()
		p := startProxy(t, server.Addr)
		pool := c.single(t, settings{poolSize: 8}, p.addr).pool

		const limit = 100
		var limiters []*limiter.Limiter
		for _, timeout := range []time.Duration{30 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second} {
			limiters = append(limiters, build(t, pool, "soak", limiter.Policy{limiter.Window(limit, time.Hour), limiter.Sliding(limit, time.Hour)},
				limiter.WithFailOpen(), limiter.WithTimeout(timeout)))
		}
		var admitted atomic.Int64 // for the subject that all callers share
		var stopped atomic.Bool
		var calling sync.WaitGroup
		own := make([]struct{ admitted, unknown int }, 2000) // each is used by one caller, for a few calls
		const callers = 20
		for caller := range callers {
			calling.Go(func() {
				random := rand.New(rand.NewPCG(*soakSeed, uint64(caller)))
				for ; !stopped.Load(); time.Sleep(2 * time.Millisecond) {
					l, i := limiters[random.IntN(len(limiters))], caller+callers*random.IntN(len(own)/callers)
					ctx, cancel := context.WithTimeout(ctx, time.Millisecond<<random.IntN(13))
					switch res, err := l.Allow(ctx, fmt.Sprint(i)); {
					case err != nil || res.Degraded:
						own[i].unknown++
					case res.Allowed:
						own[i].admitted++
					}
					if res, _ := l.Allow(ctx, "shared"); res.Allowed && !res.Degraded {
						admitted.Add(1)
					}
					cancel()
				}
			})
		}

		random := rand.New(rand.NewPCG(*soakSeed, callers))
		pause := func() { time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond) }
		faults := []func(){
			func() { p.loseReply.Store(true) },
			func() { server.Do("CLIENT", "KILL", "TYPE", "normal") },
			func() { server.Do("SCRIPT", "FLUSH") },
			func() { server.Do("CLIENT", "PAUSE", random.IntN(300), "WRITE") },
			func() { server.Signal(syscall.SIGSTOP); pause(); server.Signal(syscall.SIGCONT) },
			func() {
				p.target.Store(&dead.Addr)
				server.Do("CLIENT", "KILL", "TYPE", "normal")
				pause()
				p.target.Store(&server.Addr)
			},
		}
		for began := time.Now(); time.Since(began) < *soakLength; {
			for _, i := range random.Perm(len(faults)) {
				pause()
				faults[i]()
			}
		}
		stopped.Store(true)
		calling.Wait()

		direct := build(t, server.Pool(), "soak", limiter.Policy{limiter.Window(limit, time.Hour)}, limiter.WithTimeout(patience))
		var total, unknown int
		for i, told := range own {
			counted := used(t, direct, fmt.Sprint(i))
			require.GreaterOrEqual(t, counted, told.admitted, "an admission was not counted")
			require.LessOrEqual(t, counted, told.admitted+told.unknown, "a call was charged twice")
			total, unknown = total+told.admitted, unknown+told.unknown
		}
		assert.LessOrEqual(t, admitted.Load(), int64(limit))
		assert.Positive(t, total)
		assert.Positive(t, unknown)
		t.Logf("%d admitted, %d failed or opened; %d of the shared limit of %d", total, unknown, admitted.Load(), limit)
		eventually(t, "Redis is found", serving(limiters[2], "shared"))
	})
}
