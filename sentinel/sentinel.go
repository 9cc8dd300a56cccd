// Package sentinel connects limiters and codes to a master that Redis Sentinel
// watches. Replication is asynchronous, so a failover can forget recent charges
// and revive a used code.
package sentinel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
	"github.com/limiter/limiter/internal/redisurl"
)

// After a manual failover the old master takes writes, and loses them, for
// about ten seconds. No error shows that, so the pool keeps asking the Sentinels.
const (
	askEvery   = 100 * time.Millisecond
	askTimeout = 2 * time.Second
	// After an idle period of staleAfter, a caller waits up to staleWait for an answer.
	staleAfter = 3 * askEvery
	staleWait  = 25 * time.Millisecond
)

// A Pool is a [limiter.Pool] of connections to the present master. It is safe
// for concurrent use, and runs nothing while idle.
//
// While in use it asks every Sentinel ten times a second, and believes the one
// with the newest configuration. When the master changes, it drops its
// connections to the old one. If no Sentinel answers, it keeps the master it has.
// Each new connection checks with HELLO that the server is not a replica.
type Pool struct {
	wrapper
	url  redisurl.URL // its Host is the master's name
	opts []redis.DialOption

	life   context.Context // ends at Close
	end    context.CancelFunc
	asking sync.WaitGroup

	mu       sync.Mutex
	watchers []*watcher
	asked    time.Time
	answered chan struct{} // closed at an answer, or when all have failed
	adopted  answer
	master   *redis.Pool
}

type wrapper = redigo.Wrapper

var _ limiter.Pool = (*Pool)(nil)

// NewPool returns a pool for a master, given as a URL whose host is the name
// that the Sentinels know it by, such as redis://:password@mymaster/2. Each of
// sentinels is a URL too, whose port is 26379 by default. One live Sentinel is
// enough. URLs are as for [limiter.NewPool], and NewPool does not connect.
//
// The options apply to all connections, but a Sentinel's user and password come
// from its own URL only.
func NewPool(master string, sentinels []string, opts ...redis.DialOption) (*Pool, error) {
	u, err := redisurl.Parse(master, redisurl.RedisPort)
	switch {
	case err != nil:
		return nil, fmt.Errorf("sentinel: the master: %w", err)
	case u.Host == "":
		return nil, errors.New("sentinel: the master: its URL must have the master's name as its host")
	case len(sentinels) == 0:
		return nil, errors.New("sentinel: at least one Sentinel is required")
	}
	p := &Pool{url: u, opts: slices.Clone(opts), answered: make(chan struct{})}
	opts = slices.Concat(opts, []redis.DialOption{redis.DialUsername(""), redis.DialPassword(""), redis.DialDatabase(0)})
	for i, raw := range sentinels {
		if u, err = redisurl.Parse(raw, redisurl.SentinelPort); err != nil {
			return nil, fmt.Errorf("sentinel: Sentinel %d: %w", i+1, err)
		}
		u.DB = 0 // a Sentinel has no databases
		p.watchers = append(p.watchers, &watcher{pool: redigo.Open(u, u.Addr(), opts)})
	}
	p.wrapper = redigo.Wrap(func() *redis.Pool {
		p.poll() // a probe must notice a failover too
		master, _ := p.current()
		return master
	})
	p.life, p.end = context.WithCancel(context.Background())
	return p, nil
}

// GetContext returns a connection to the master. Close it soon: one that is
// held across a failover still leads to the old master.
func (p *Pool) GetContext(ctx context.Context) (redis.Conn, error) {
	if answered, timeout := p.poll(); answered != nil {
		select {
		case <-answered:
		case <-timeout:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	master, err := p.current()
	if err != nil {
		return nil, err
	}
	return redigo.Borrow(ctx, master)
}

// poll asks the Sentinels if that is due, and says what a caller should wait for.
func (p *Pool) poll() (answered <-chan struct{}, timeout <-chan time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, nil
	}
	age := time.Since(p.asked)
	if age >= askEvery {
		p.asked = time.Now()
		for _, w := range p.watchers {
			if !w.busy {
				w.busy = true
				p.asking.Go(func() { p.refresh(w) })
			}
		}
	}
	findingMaster := p.master == nil && p.busy()
	mayBeStale := p.master != nil && age >= staleAfter
	switch {
	case findingMaster && !p.rejected():
		return p.answered, nil
	case findingMaster || mayBeStale:
		return p.answered, time.After(staleWait)
	}
	return nil, nil
}

func (p *Pool) busy() bool {
	return slices.ContainsFunc(p.watchers, func(w *watcher) bool { return w.busy })
}

// rejected reports whether a Sentinel has refused the login or the master's name.
// Callers then wait only briefly for the others, or a hung one would make that an outage.
func (p *Pool) rejected() bool {
	return slices.ContainsFunc(p.watchers, func(w *watcher) bool { return driver.IsRejection(redigo.Translate(w.err)) })
}

// refresh asks one Sentinel, and acts on its answer.
func (p *Pool) refresh(w *watcher) {
	ctx, cancel := context.WithTimeout(p.life, askTimeout)
	defer cancel()
	latest := w.ask(ctx, p.url.Host)

	p.mu.Lock()
	defer p.mu.Unlock()
	if latest.err != nil {
		latest.epoch = w.epoch
	} else if latest.epoch < w.epoch { // it was set up anew, so epochs may have started over
		p.adopted.epoch = 0
	}
	w.answer, w.busy = latest, false
	p.follow()
	answered := p.answered
	switch {
	case latest.err == nil || !p.busy():
		p.wake(answered)
	case p.master == nil && driver.IsRejection(redigo.Translate(latest.err)):
		time.AfterFunc(staleWait, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.wake(answered)
		})
	}
}

// wake ends the wait of the callers on answered, unless that is done. It needs p.mu.
func (p *Pool) wake(answered chan struct{}) {
	if answered == p.answered {
		close(answered)
		p.answered = make(chan struct{})
	}
}

// follow adopts the newest of the latest answers, unless that is older than one
// from a Sentinel that has since gone quiet. It needs p.mu.
func (p *Pool) follow() {
	var best answer
	for _, w := range p.watchers {
		credible := w.addr != "" && w.answer != w.disproved
		newest := best.addr == "" || w.epoch > best.epoch
		if credible && newest {
			best = w.answer
		}
	}
	if best.addr == "" || best.epoch < p.adopted.epoch || p.life.Err() != nil {
		return
	}
	if best.addr != p.adopted.addr {
		if p.master != nil {
			_ = p.master.Close()
		}
		p.master = p.open(best.addr)
	}
	p.adopted = best
}

func (p *Pool) current() (*redis.Pool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, fmt.Errorf("sentinel: %w", driver.ErrClosed)
	}
	if p.master != nil {
		return p.master, nil
	}
	errs := make([]error, len(p.watchers))
	for i, w := range p.watchers {
		errs[i] = w.err
	}
	return nil, fmt.Errorf("sentinel: %w %q: %w", driver.ErrAskingSentinels, p.url.Host, errors.Join(errs...))
}

// Close closes every connection, and limiters then find Redis unreachable.
// It may be called again.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.end()
	if p.master != nil {
		_ = p.master.Close()
	}
	p.mu.Unlock()
	p.asking.Wait()
	for _, w := range p.watchers {
		_ = w.pool.Close()
	}
	return nil
}
