package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
)

const (
	// The layout is fetched, or a node's connections replaced, at most this often.
	refreshEvery   = 100 * time.Millisecond
	refreshTimeout = 5 * time.Second
	// rejectionGrace is how long the other nodes may still answer after one has
	// rejected the connection.
	rejectionGrace = 25 * time.Millisecond
	// unknown is the owner of every slot until a layout is known.
	unknown = ""
)

// A router is the [driver.Router] of a Cluster. It keeps the layout itself,
// because redisc asks nodes in turn and cannot be interrupted: one hung node
// would hold up every caller.
type router struct {
	seeds []string
	open  func(node string) *redis.Pool

	life       context.Context // ends at close
	end        context.CancelCauseFunc
	refreshing sync.WaitGroup

	mu            sync.RWMutex
	owners        [redisc.HashSlots]string
	nodes         []string // the seeds, and all in the last layout
	pools         map[string]*redis.Pool
	turn          int // of nodes, the last one asked
	nextRefresh   time.Time
	nextReconnect time.Time
}

func newRouter(seeds []string, open func(string) *redis.Pool) *router {
	r := &router{seeds: seeds, nodes: seeds, open: open, pools: map[string]*redis.Pool{}}
	r.life, r.end = context.WithCancelCause(context.Background())
	return r
}

func (r *router) Owner(key string) string { return r.slotOwner(redisc.Slot(key)) }

func (r *router) slotOwner(slot int) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.owners[uint(slot)%redisc.HashSlots]
}

func (r *router) Node(node string) redigo.Pool {
	if node == unknown {
		return r
	}
	if err := driver.CheckEndpoint(node); err != nil {
		r.Suspect(node) // the setting may have been corrected
		return &redis.Pool{Dial: func() (redis.Conn, error) { return nil, err }}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pools[node] == nil {
		r.pools[node] = r.open(node)
		if r.life.Err() != nil {
			_ = r.pools[node].Close()
		}
	}
	return r.pools[node]
}

func (r *router) Redirect(node string, reply driver.ReplyError) (target string, once bool) {
	redirect := redisc.ParseRedir(redis.Error(reply))
	// An empty host in the reply means that of the node that answered. If that is
	// unknown, the call goes to the owner in the layout that was just fetched.
	if node == unknown || redirect == nil || redirect.NewSlot < 0 || redirect.NewSlot >= redisc.HashSlots {
		return node, false
	}
	target = address(redirect.Addr, node)
	once = redirect.Type == "ASK"
	r.mu.Lock()
	defer r.mu.Unlock()
	if target == node {
		r.reconnect(node)
	}
	if !once && r.owners[redirect.NewSlot] != target {
		r.owners[redirect.NewSlot] = target
		r.refreshSoon(target) // slots seldom move alone
	}
	return target, once
}

// reconnect drops the connections to a node that redirects to its own address:
// another server has taken over that address. It needs r.mu.
func (r *router) reconnect(node string) {
	if now := time.Now(); r.pools[node] != nil && !now.Before(r.nextReconnect) {
		r.nextReconnect = now.Add(refreshEvery)
		_ = r.pools[node].Close()
		delete(r.pools, node)
	}
}

func (r *router) Suspect(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node == unknown || time.Now().Before(r.nextRefresh) {
		return
	}
	r.turn++
	if r.nodes[r.turn%len(r.nodes)] == node {
		r.turn++
	}
	r.refreshSoon(r.nodes[r.turn%len(r.nodes)])
}

// refreshSoon has the layout fetched from node, unless that was done lately. It needs r.mu.
func (r *router) refreshSoon(node string) {
	if now := time.Now(); !now.Before(r.nextRefresh) && r.life.Err() == nil {
		r.nextRefresh = now.Add(refreshEvery)
		r.refreshing.Go(func() {
			ctx, cancel := context.WithTimeout(r.life, refreshTimeout)
			defer cancel()
			_ = r.learn(ctx, node) // if it fails, the next failing call asks another
		})
	}
}

// GetContext serves the calls whose owner is unknown. It learns the layout from
// whichever node answers first, and leaves that node to redirect them.
func (r *router) GetContext(ctx context.Context) (redis.Conn, error) {
	race, cancel := context.WithTimeout(r.life, refreshTimeout)
	r.mu.RLock()
	nodes := r.nodes
	r.mu.RUnlock()

	type answer struct {
		node string
		err  error
	}
	answers := make(chan answer, len(nodes))
	var racing sync.WaitGroup
	for _, node := range nodes {
		racing.Go(func() { answers <- answer{node, r.learn(race, node)} })
	}
	go func() { // a slow node may still answer after this call has returned
		racing.Wait()
		cancel()
	}()

	var errs []error
	var giveUp <-chan time.Time
	for range nodes {
		select {
		case a := <-answers:
			if a.err == nil {
				cancel()
				return redigo.Borrow(ctx, r.Node(a.node))
			}
			errs = append(errs, a.err)
			if giveUp == nil && driver.IsRejection(redigo.Translate(a.err)) {
				giveUp = time.After(rejectionGrace) // waiting for a hung node would make it an outage
			}
		case <-giveUp:
			return nil, errors.Join(errs...)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errors.Join(errs...)
}

// learn adopts the layout that node knows.
func (r *router) learn(ctx context.Context, node string) error {
	ranges, err := fetchLayout(ctx, r.Node(node), node)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes := slices.Clone(r.seeds)
	for _, s := range ranges {
		for slot := s.first; slot <= s.last; slot++ {
			r.owners[slot] = s.nodes[0]
		}
		nodes = append(nodes, s.nodes...)
	}
	for slot, owner := range r.owners[:] {
		if owner == unknown { // node will redirect it, or say that nobody serves it
			r.owners[slot] = node
		}
	}
	slices.Sort(nodes)
	r.nodes = slices.DeleteFunc(slices.Compact(nodes), func(node string) bool { return driver.CheckEndpoint(node) != nil })
	maps.DeleteFunc(r.pools, func(node string, pool *redis.Pool) bool {
		gone := !slices.Contains(r.nodes, node)
		if gone {
			_ = pool.Close()
		}
		return gone
	})
	return nil
}

func (r *router) close() {
	r.mu.Lock()
	for _, pool := range r.pools {
		_ = pool.Close()
	}
	// This comes second, because a borrower whose context has ended races with redigo's Close.
	r.end(errClosed)
	r.mu.Unlock()
	r.refreshing.Wait()
}
