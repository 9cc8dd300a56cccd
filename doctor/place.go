package doctor

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// A place is the server to which a failed call went.
type place struct {
	addr      string // empty if it is unknown
	announced bool   // a Cluster or a Sentinel gave the address
}

func (p *prober) placeOf(ctx context.Context, subject string) place {
	if node := p.node(subject); node != "" {
		return place{node, p.driver.Announced}
	}
	// A Cluster that has named no node dials the addresses that it was given. Sentinels
	// are asked under a context of their own, so a traced dial is to their master.
	addr := p.address(ctx)
	return place{addr, addr != "" && p.driver.Announced && p.driver.Router == nil}
}

// address returns where the pool connects to, or nothing if its dial function
// ignores the context. A pool does not tell its address, so this traces a dial.
func (p *prober) address(ctx context.Context) string {
	var last atomic.Value
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectStart: func(_, addr string) { last.Store(addr) }})
	within(ctx, 100*time.Millisecond, func(ctx context.Context) {
		_ = p.driver.Node("").Probe(ctx) // the caller already has the error
	})
	addr, _ := last.Load().(string)
	return addr
}

// isSentinel reports whether the pool's server answers a command that only a Sentinel has.
func (p *prober) isSentinel(ctx context.Context) bool {
	var answered atomic.Bool
	within(ctx, p.timeout+dialTime, func(ctx context.Context) {
		conn, err := p.driver.Node("").Conn(ctx, driver.Check{})
		if err != nil {
			return
		}
		defer conn.Close(false)
		deadline, _ := ctx.Deadline()
		masters := []driver.Command{{Args: []any{"SENTINEL", "MASTERS"}}}
		conn.Do(deadline, masters)
		answered.Store(masters[0].Err == nil)
	})
	return answered.Load()
}

// within waits for a call of the driver, which may ignore its context or panic, for so long at most.
func within(ctx context.Context, d time.Duration, call func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, d)
	go func() {
		defer cancel()
		defer driver.Recover(new(error))
		call(ctx)
	}()
	<-ctx.Done()
}
